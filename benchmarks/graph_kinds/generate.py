"""A seed's model: a few blocks in a row, exported with one exporter's habits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.graph_kinds import layers, nesting, plumbing
from benchmarks.graph_kinds.builder import Builder, Flow, Settings

_LAYERS = (layers.gemm, layers.matmul_ranks, layers.einsum, layers.tied, layers.convolution, layers.recurrent)
_ANYWHERE = (*_LAYERS, layers.convolution, layers.quantized_before, plumbing.norm, plumbing.changed_operator)
_OUTERMOST = (plumbing.attention, plumbing.lookup, plumbing.empty_cache, plumbing.option, plumbing.tapped)
_NESTS = (nesting.branch, nesting.loop, nesting.scan, nesting.function)
_DEEPEST = 2


@dataclass(frozen=True)
class RandomGraph:
    proto: onnx.ModelProto
    settings: Settings
    sizes: dict[str, int]
    """Of the axes that are fixed."""

    def rows(self, count: int, seed: int, steps: int = 6) -> dict[str, np.ndarray]:
        rng, rows = np.random.default_rng(seed), {}
        sizes = {"steps": steps, "past": 0} | self.sizes | {"batch": count}
        for name, (dtype, axes) in self.settings.inputs.items():
            shape = [sizes[axis] if isinstance(axis, str) else axis for axis in axes]
            if name == "keep":
                rows[name] = np.arange(shape[1]) < rng.integers(1, shape[1] + 1, (count, 1))
            elif name == "mode":
                rows[name] = np.arange(count) // 2 % 2
            elif name != "gain":
                values = rng.integers(0, plumbing.VOCABULARY, shape) if name == "ids" else rng.uniform(-2, 2, shape)
                rows[name] = values.astype(dtype)
        return rows


def random_graph(seed: int) -> RandomGraph:
    rng = np.random.default_rng(seed)
    opset = int(rng.choice([9, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21]))
    dtype = [np.float32, np.float16, np.float64][rng.choice(3, p=[0.75, 0.15, 0.1])]
    # In older opsets the runtime has few kernels for the other types.
    settings = Settings(rng, opset, dtype if opset >= 13 else np.float32, constant_nodes=rng.random() < 0.2)
    net = Builder(settings)
    flow = Flow("x", net.width())
    settings.inputs["x"] = net.dtype, ("batch", "steps", flow.width)
    for _ in range(net.pick(1, 2, 2, 3)):
        flow = _block(net, flow)
    settings.outputs.append(net.info(net.dense(flow.name, flow.width, 24), "batch", "steps", 24))
    sizes = net.pick({}, {}, {"steps": 6}, {"batch": net.pick(1, 2)}, {"batch": 1, "steps": 6})
    inputs = [net.info(name, *axes, dtype=dtype) for name, (dtype, axes) in settings.inputs.items()]
    for end in (*inputs, *settings.outputs):
        for axis in end.type.tensor_type.shape.dim:
            if axis.dim_param in sizes:
                axis.dim_value = sizes[axis.dim_param]
    if "gain" in settings.inputs:
        settings.initializers.append(numpy_helper.from_array(np.array([0.9], net.dtype), "gain"))
    return RandomGraph(_exported(net, net.graph(inputs, settings.outputs)), settings, sizes)


def _block(net: Builder, flow: Flow) -> Flow:
    blocks = [*_ANYWHERE, *_OUTERMOST * (not net.depth), *_NESTS * (net.depth < _DEEPEST)]
    unfit: set[object] = set()
    unfit |= {layers.einsum} if net.opset < 12 else set()
    # In opset 10 the runtime's optimizer refuses some of these.
    unfit |= {layers.quantized_before} if net.opset < 11 or net.dtype is not np.float32 else set()
    unfit |= {layers.convolution, layers.recurrent} if net.dtype is np.float64 else set()
    unfit |= {nesting.branch} if net.is_closed else set()
    block = net.pick(*(block for block in blocks if block not in unfit))
    net.settings.kinds.append(block.__name__)
    result: Flow = (partial(block, fill=_block) if block in _NESTS else block)(net, flow)
    return result


def _exported(net: Builder, graph: onnx.GraphProto) -> onnx.ModelProto:
    if "gain" not in net.settings.inputs and net.chance(0.2):
        graph.input.extend(helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in graph.initializer)
    naming = net.pick("unique", "unique", "none", "by place")
    for body in every_graph(graph):
        for place, node in enumerate(body.node):
            # By place, the names clash across graphs, and with those of tensors.
            node.name = {"none": "", "by place": f"t{place}"}.get(naming, node.name)
    imports = [helper.make_opsetid(*pair) for pair in (("", net.opset), ("local", 1), ("com.microsoft", 1))]
    version = 8 if net.settings.functions else net.pick(4, 6) if net.opset < 13 else 8
    model = helper.make_model(graph, opset_imports=imports, functions=net.settings.functions, doc_string="random")
    model.ir_version = 10 if net.opset > 18 else version
    helper.set_model_props(model, {"kinds": " ".join(net.settings.kinds)})
    return onnx.shape_inference.infer_shapes(model) if net.chance(0.3) else model


def every_graph(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for item in node.attribute:
            if item.HasField("g"):
                yield from every_graph(item.g)
