"""Converts a float network to ONNX with MXNet's exporter, and mends what that gets wrong."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx

from featherweight.engine.backends.mxnet.library import calling, cause_of, mx, older_onnx
from featherweight.engine.backends.mxnet.native import to_ndarray, without_losses
from featherweight.engine.backends.mxnet.network import Network, Op, Shapes, locate, unused_name
from featherweight.engine.core.errors import FeatherweightError
from featherweight.engine.core.signature import Signature

_OPSET, _IR_VERSION = 13, 7
_DEFAULTS = {"FullyConnected": {"flatten": "True"}, "Pooling": {"pool_type": "max"}}


class ConversionFailure(FeatherweightError):
    pass


def to_onnx(network: Network, signature: Signature, shapes: Shapes) -> onnx.ModelProto:
    """With the signature's names, order and free axes. `shapes` are an example batch's."""
    network = _with_plain_outputs(_with_defaults(_with_fixed_gammas(without_losses(network))))
    symbol, declared = network.symbol(), {spec.name: spec for spec in signature.inputs}
    specs = [declared[name] for name in symbol.list_inputs() if name in declared]
    try:
        with calling("MXNet"), older_onnx():
            graph = mx.onnx.mx2onnx._export_onnx.MXNetGraph().create_onnx_graph_proto(
                symbol,
                {name: to_ndarray(array) for name, array in network.params.items()},
                [shapes[spec.name] for spec in specs],
                [onnx.helper.np_dtype_to_tensor_dtype(spec.dtype) for spec in specs],
                opset_version=_OPSET,
                dynamic_input_shapes=[spec.shape for spec in specs],
            )
    except Exception as error:  # it raises every kind, for an operator or an option that it lacks
        raise ConversionFailure(f"MXNet cannot convert the model to ONNX: {cause_of(error)}") from error
    inputs, outputs = ({value.name: value for value in values} for values in (graph.input, graph.output))
    renamed = {name: spec.name for name, spec in zip(network.outputs, signature.outputs, strict=True)}
    for (name, found), shape in zip(renamed.items(), network.shapes(network.outputs, shapes).values(), strict=True):
        outputs[name].name, batch = found, specs[0].shape and specs[0].shape[0]
        if isinstance(batch, str) and shape[:1] == shapes[specs[0].name][:1]:
            outputs[name].type.tensor_type.shape.dim[0].dim_param = batch
    # The operator that an output is named after gives that name up.
    renamed = {new: unused_name(f"{new}_value", network.ops) for new in renamed.values()} | renamed
    for node in graph.node:
        node.input[:], node.output[:] = ([renamed.get(x, x) for x in names] for names in (node.input, node.output))
    ordered = [inputs[name] for name in network.inputs], [outputs[name] for name in network.outputs]
    graph = onnx.helper.make_graph(graph.node, graph.name, *ordered, graph.initializer)
    return onnx.helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", _OPSET)])


def _with_defaults(network: Network) -> Network:
    """The exporter has other defaults than MXNet, or none, for attributes that a symbol leaves out."""
    ops = {name: replace(op, attrs={**_DEFAULTS.get(op.op, {}), **op.attrs}) for name, op in network.ops.items()}
    return replace(network, ops=ops)


def _with_fixed_gammas(network: Network) -> Network:
    """The exporter ignores `fix_gamma`, by which MXNet reads every gamma as 1."""
    norms = (op for op in network.ops.values() if op.op == "BatchNorm" and op.flag("fix_gamma", True))
    ones = {op.inputs[1]: np.ones_like(network.params[op.inputs[1]]) for op in norms if op.inputs[1] in network.params}
    return replace(network, params=network.params | ones)


def _with_plain_outputs(network: Network) -> Network:
    """The exporter finds outputs by guessing at their names, which is safe only for an operator with one."""
    copies = [
        Op(unused_name(f"result_{index}_of_{locate(tensor, network.ops)[0]}", network.ops), "_copy", (tensor,))
        for index, tensor in enumerate(network.outputs)
    ]
    return Network.of([*network.ops.values(), *copies], (op.name for op in copies), network.params, network.inputs)
