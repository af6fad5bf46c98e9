"""Between a `Network` and what users hold: a Gluon block, or a (symbol, args, auxs) triple."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from featherweight.engine.backends.mxnet.library import calling, cause_of, mx
from featherweight.engine.backends.mxnet.network import VARIABLE, Network, Op, read_ops
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.fitting import listing

LOSSES = "SoftmaxOutput", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput", "SVMOutput"
_PARAMETER = re.compile(r".*_(weight|bias|gamma|beta|(running|moving)_(mean|var)|parameters|param)")
_MISMATCH = "The parameters do not match the symbol"


def is_block(model: object) -> bool:
    return isinstance(model, mx.gluon.Block)


def checked(model: Any) -> Any:
    """A block, or a triple as a tuple."""
    if is_block(model):
        return model
    if isinstance(model, mx.mod.Module) and model.params_initialized:
        return model.symbol, *model.get_params()
    is_triple = isinstance(model, tuple | list) and len(model) == 3 and isinstance(model[0], mx.sym.Symbol)
    if not is_triple or not all(isinstance(part, Mapping) for part in model[1:]):
        raise InputError(
            f"Expected a Gluon block, or (symbol, args, auxs) as mx.model.load_checkpoint gives them, "
            f"found {type(model).__name__}."
        )
    return tuple(model)


def network_of(model: Any, offered: int | None = None) -> Network:
    """`offered` is how many inputs the data has, which decides about the optional ones of a block."""
    if mx.util.is_np_array():
        raise InputError("MXNet's int8 kernels do not work in its NumPy mode. Call mx.npx.reset_np() first.")
    if not is_block(model):
        symbol, args, auxs = checked(model)
        return from_symbol(symbol, {name: to_array(value) for name, value in {**args, **auxs}.items()})
    inputs, symbol, _ = _traced(model, offered)
    params, used = {}, set(symbol.list_inputs())
    for name, parameter in model.collect_params().items():
        if name in used:
            try:
                params[name] = to_array(parameter.list_data()[0])
            except (RuntimeError, mx.gluon.parameter.DeferredInitializationError) as error:
                raise InputError(
                    f"The parameter {name} has no values yet. Load weights, or initialize the block and run it once."
                ) from error
    return from_symbol(symbol, params, inputs)


def from_symbol(symbol: Any, params: Arrays, inputs: Sequence[str] | None = None) -> Network:
    ops, outputs = read_ops(json.loads(symbol.tojson()))
    labels = {op.inputs[1] for op in ops.values() if op.op in LOSSES}
    free = [name for name, op in ops.items() if op.op == VARIABLE and name not in params and name not in labels]
    if inputs is None:
        auxiliary = symbol.list_auxiliary_states()
        inputs = [name for name in free if name not in auxiliary and not _is_parameter(ops[name])]
        if all(re.fullmatch(r"data\d+", name) for name in inputs):  # as Gluon numbers the arguments of a call
            inputs.sort(key=lambda name: int(name[4:]))
    if missing := [name for name in free if name not in inputs]:
        spare = [name for name in params if name not in ops]
        raise InputError(
            f"{_MISMATCH}: they lack {listing(missing, 3)}{f', and have {listing(spare, 3)}' * bool(spare)}. "
            "Use the two that were saved together, by block.export or save_checkpoint."
        )
    if not inputs:
        raise InputError(f"{_MISMATCH}: they leave it no input. Take the data out of them.")
    for name in params.keys() & ops.keys():
        declared, found = ops[name].integers("__shape__", params[name].shape), params[name].shape
        if len(declared) != len(found) or any(0 < size != other for size, other in zip(declared, found, strict=True)):
            raise InputError(f"{_MISMATCH}: {name} has shape {found}, and the symbol declares {declared}.")
    network = Network.of(ops.values(), outputs, params, inputs)
    _check_layers(network)
    return network


def to_array(value: Any) -> np.ndarray:
    return value.asnumpy() if hasattr(value, "asnumpy") else np.array(value)


def to_ndarray(array: np.ndarray) -> Any:
    return mx.nd.array(array, mx.cpu(), array.dtype)


def as_triple(network: Network) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    symbol = network.symbol()
    args, auxs = (
        {name: to_ndarray(network.params[name]) for name in names if name in network.params}
        for names in (symbol.list_arguments(), symbol.list_auxiliary_states())
    )
    return symbol, args, auxs


def of_same_kind(network: Network, model: Any) -> Any:
    """A new block that is called as `model` is, or a triple if that is one."""
    if not is_block(model):
        return as_triple(network)
    symbol, args, auxs = as_triple(network)
    with calling("MXNet cannot make a block of the model"):
        inputs = [mx.sym.var(name, dtype=network.ops[name].dtype) for name in network.inputs]
        block = mx.gluon.SymbolBlock(symbol, inputs)
        block.collect_params().setattr("grad_req", "null")
        block.collect_params().load_dict(args | auxs, mx.cpu(), cast_dtype=True, dtype_source="saved")
    block._out_format = _traced(model, len(inputs))[2]
    if model._cached_graph if isinstance(model, mx.gluon.HybridBlock) else False:
        block._in_format = model._in_format
    # Otherwise the kernels would round their weights again on every call.
    block.hybridize(static_alloc=True, static_shape=True)
    return block


def _traced(block: Any, offered: int | None) -> tuple[list[str], Any, Any]:
    """The names of its inputs, its symbol, and how its outputs are nested. The block is left as it was."""
    if getattr(block, "_cached_graph", None):
        variables, symbol = block._cached_graph
        return [variable.name for variable in variables], symbol, block._out_format
    count = _input_count(block, offered)
    names = ["data"] if count == 1 else [f"data{index}" for index in range(count)]
    try:
        with mx.name.NameManager():  # so that nodes get the same names each time
            outputs, nesting = mx.gluon.block._flatten(block(*map(mx.sym.var, names)), "output")
        return names, mx.sym.Group(outputs), nesting
    except Exception as error:
        raise InputError(
            f"{type(block).__name__} cannot be traced as a symbol ({type(error).__name__}: {cause_of(error)}). "
            "It must be a HybridBlock that runs after hybridize(); if it does, run it once that way and pass it again."
        ) from error


def _input_count(block: Any, offered: int | None) -> int:
    if isinstance(block, mx.gluon.HybridBlock):
        arguments = list(inspect.signature(block.hybrid_forward).parameters.values())[1:]
    else:
        arguments = list(inspect.signature(block.forward).parameters.values())
    named = [x for x in arguments if x.kind is x.POSITIONAL_OR_KEYWORD and x.name not in block._reg_params]
    fewest = max(sum(argument.default is argument.empty for argument in named), 1)
    unlimited = any(argument.kind is argument.VAR_POSITIONAL for argument in arguments)
    return max(fewest, offered or 1) if unlimited else max(fewest, min(offered or 1, len(named)))


def _is_parameter(variable: Op) -> bool:
    return "__lr_mult__" in variable.attrs or bool(_PARAMETER.fullmatch(variable.name))


def _check_layers(network: Network) -> None:
    """What can be told without data. The older symbols declare no shapes."""
    for op in network.ops.values():
        size = op.integers("num_filter") if op.op == "Convolution" else op.integers("num_hidden")
        if op.op in ("Convolution", "FullyConnected") and op.inputs[1] in network.params:
            found = network.params[op.inputs[1]].shape
            if (found[:1], found[2:]) != (size, op.integers("kernel")):
                wanted = str((*size, "inputs", *op.integers("kernel"))).replace("'", "")
                raise InputError(f"{_MISMATCH}: {op.inputs[1]} has shape {found}, and {op.name} takes {wanted}.")


def without_losses(network: Network) -> Network:
    """Each loss layer as what it computes at inference, so that no label is left."""
    ops = []
    for op in network.ops.values():
        if op.op == "SoftmaxOutput":
            source = op.inputs[0]
            if not op.flag("multi_output") and not op.flag("preserve_shape"):
                ops.append(Op(source := f"{op.name}_rows", "Flatten", op.inputs[:1]))
            op = Op(op.name, "softmax", (source,), {"axis": "1" if op.flag("multi_output") else "-1"})
        elif op.op in LOSSES:
            kind = "sigmoid" if op.op == "LogisticRegressionOutput" else "_copy"
            op = replace(op, op=kind, inputs=op.inputs[:1], attrs={})
        ops.append(op)
    return Network.of(ops, network.outputs, network.params, network.inputs)
