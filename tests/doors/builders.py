"""Tiny models and loaders, and ways to look inside what `fit` returns."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

WIDTH, CLASSES = 32, 8
IMAGE = (3, 8, 8)


def build(nodes, weights, inputs, outputs):
    def declared(shapes):
        return [
            helper.make_tensor_value_info(name, TensorProto.INT64 if name == "ids" else TensorProto.FLOAT, shape)
            for name, shape in shapes.items()
        ]

    constants = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "tiny", declared(inputs), declared(outputs), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def mlp(batch="batch", input_scales=1.0, outputs=("y",)):
    """fc1 and fc2 are MatMuls, and fc3 is a Gemm. fc1 undoes `input_scales`."""
    weights = {
        "w1": normal(WIDTH, 64, seed=1) / 6 / np.reshape(input_scales, (-1, 1)),
        "w2": normal(64, 48, seed=2) / 6,
        "w3": normal(48, CLASSES, seed=3) / 6,
        "b3": normal(CLASSES, seed=4) / 10,
    }
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"], "fc1"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "w2"], ["c"], "fc2"),
        helper.make_node("Relu", ["c"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "w3", "b3"], ["y"], "fc3"),
    ]
    shapes = {"y": [batch, CLASSES], "hidden": [batch, 48]}
    return build(nodes, weights, {"x": [batch, WIDTH]}, {name: shapes[name] for name in outputs})


def cnn():
    weights = {"k": normal(16, 3, 3, 3, seed=1) / 5, "w": normal(16 * 36, CLASSES, seed=2) / 20}
    nodes = [
        helper.make_node("Conv", ["x", "k"], ["a"], "conv"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("MatMul", ["c", "w"], ["y"], "head"),
    ]
    return build(nodes, weights, {"x": ["batch", *IMAGE]}, {"y": ["batch", CLASSES]})


def tagger():
    weights = {"table": normal(200, WIDTH, seed=1), "w": normal(WIDTH, CLASSES, seed=2)}
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["a"], "embed"),
        helper.make_node("MatMul", ["a", "w"], ["y"], "head"),
    ]
    return build(nodes, weights, {"ids": ["batch", "tokens"]}, {"y": ["batch", "tokens", CLASSES]})


class Loader:
    def __init__(self, rows, labels=None, batch_size=8):
        self.rows, self.labels, self.batch_size = rows, labels, batch_size
        self.batches_read = 0

    def __iter__(self):
        for start in range(0, len(self.rows), self.batch_size):
            self.batches_read += 1
            part = slice(start, start + self.batch_size)
            yield self.rows[part], 0 if self.labels is None else self.labels[part]


def run(model, rows):
    session = ort.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: rows})[0]


def sqnr(original, other, rows):
    expected = run(original, rows)
    return 10 * np.log10((expected**2).sum() / ((run(other, rows) - expected) ** 2).sum())


def kernels(model):
    """The operators that the runtime really executes."""
    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        ort.InferenceSession(model.SerializeToString(), options)
        return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def constants(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def in_float(model):
    """Which of `mlp`'s layers still have float weights, known by their shapes."""
    shapes = {array.shape for array in constants(model).values() if array.dtype == np.float32}
    return {
        name for name, shape in {"fc1": (WIDTH, 64), "fc2": (64, 48), "fc3": (48, CLASSES)}.items() if shape in shapes
    }
