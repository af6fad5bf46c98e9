"""Reads and sets a model's tensors by the names and in the units of the float model, quantized or not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from featherweight.engine.backends.mxnet.describe import KERNELS, find_units, fused_names
from featherweight.engine.backends.mxnet.draft import ALIAS, DIVISORS, RESULT, SCALES, SHIFT, SOURCE
from featherweight.engine.backends.mxnet.network import VARIABLE, Network, Op, unused_name
from featherweight.engine.backends.mxnet.runtime import MXNetSession
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays


@dataclass(frozen=True)
class Tap:
    tensor: str
    """A layer's is its kernel's output: after the norm, the sum and the activation that it takes in."""
    parameters: tuple[str, ...]
    alias: str | None = None
    is_layer: bool = False


def taps_of(network: Network) -> dict[str, Tap]:
    """By the name of an operator of the float model."""
    units, held = find_units(network), holders(network)
    aliases = {} if network.is_fused else fused_names(network)
    sources = {variable.name: name for name, variables in held.items() for variable in variables}

    def parameters(tensors: Iterable[str]) -> Iterator[str]:
        for tensor in tensors:
            if tensor in sources:
                yield sources[tensor]
            elif (
                (op := network.ops.get(tensor)) and op.op in ("Cast", "broadcast_mul") and not _reads_data(network, op)
            ):
                yield from parameters(op.inputs)

    taps = {}
    for name, op in network.ops.items():
        if op.op == VARIABLE or not _reads_data(network, op):
            continue
        first, own = op.parts[0], op.attrs.get(SOURCE, name)
        if RESULT in first.attrs:  # the written model knows where each layer ends
            # A narrow product's bias follows its kernel.
            later = network.ops[first.name].inputs[1:] if name != first.name in network.ops else ()
            found = tuple(parameters((*op.inputs[1:], *later)))
            taps[first.name] = Tap(first.attrs[RESULT], found, first.attrs[ALIAS] or None, True)
        elif name in units:
            found = tuple(parameters(tensor for part in units[name].ops for tensor in part.inputs))
            taps[name] = Tap(units[name].result, found, aliases.get(name), True)
        if op.op != "_contrib_quantize_v2" and not own.startswith("quantized_"):
            taps.setdefault(own, Tap(own, () if op.op in KERNELS.values() else tuple(parameters(op.inputs))))
    return taps


def activations(network: Network, tensors: Iterable[str], batches: Iterable[Arrays]) -> Iterator[Arrays]:
    """In real values."""
    integers = {op.attrs[SOURCE]: op for op in network.ops.values() if op.op != VARIABLE and SOURCE in op.attrs}
    ops, heads, shifts = list(network.ops.values()), {}, {}
    for tensor in tensors:
        heads[tensor], shifts[tensor] = tensor, np.float32(0)
        if op := integers.get(tensor):
            heads[tensor], shifts[tensor] = (
                unused_name(f"{tensor}_real", network.ops),
                np.float32(op.attrs.get(SHIFT, 0)),
            )
            ops.append(Op(heads[tensor], "_contrib_dequantize", (op.name, f"{op.name}:1", f"{op.name}:2")))
    session = MXNetSession(Network.of(ops, heads.values(), network.params, network.inputs))
    for batch in batches:
        yield {tensor: found - shifts[tensor] for tensor, found in zip(heads, session.run(batch).values(), strict=True)}


def holders(network: Network) -> dict[str, list[Op]]:
    """For each parameter of the float model, the variables that hold it."""
    variables = [network.ops[name] for name in network.params]
    helpers = {variable.attrs.get(key) for variable in variables for key in (SCALES, DIVISORS)}
    helpers |= {f"{x.name}_{end}" for x in variables if SCALES in x.attrs for end in ("min", "max")}
    found: dict[str, list[Op]] = {}
    for variable in variables:
        if variable.name not in helpers:
            found.setdefault(variable.attrs.get(SOURCE, variable.name), []).append(variable)
    return found


def value_of(network: Network, variable: Op) -> np.ndarray:
    values, attrs = network.params[variable.name], variable.attrs
    if SCALES in attrs:
        values = values * _by_channel(network.params[attrs[SCALES]], values)
    if DIVISORS in attrs:
        values = values / network.params[attrs[DIVISORS]]
    return values - np.float32(attrs[SHIFT]) if SHIFT in attrs else values


def with_values(network: Network, values: Mapping[str, np.ndarray]) -> Network:
    """The names must be among those of `holders`. Activation ranges stay as they were calibrated."""
    params, held = dict(network.params), holders(network)
    for name, array in values.items():
        for variable in held[name]:
            before, attrs = params[variable.name], variable.attrs
            if array.shape != before.shape:
                raise InputError(f"Expected {name} to have shape {before.shape}, found {array.shape}.")
            stored = array + np.float32(attrs[SHIFT]) if SHIFT in attrs else array
            if DIVISORS in attrs:
                stored = stored * params[attrs[DIVISORS]]
            if SCALES in attrs:
                largest = 64 if f"{variable.name}_max" in params else 127  # a narrow product's have 7 bits
                steps = np.maximum(np.abs(stored).reshape(len(stored), -1).max(1) / largest, 1e-30)
                params[attrs[SCALES]] = steps.astype(np.float32).reshape(params[attrs[SCALES]].shape)
                stored = np.rint(stored / _by_channel(steps, stored))
            params[variable.name] = stored.astype(before.dtype)
    return Network.of(network.ops.values(), network.outputs, params, network.inputs)


def _by_channel(steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return steps.reshape(-1, *[1] * (weights.ndim - 1))


def _reads_data(network: Network, op: Op) -> bool:
    """As opposed to making float weights of stored integers."""
    source = network.ops.get(op.inputs[0]) if op.inputs else None
    if source and op.op == "broadcast_mul" and source.op == "Cast":
        return _reads_data(network, source)
    return not (source and op.op == "Cast" and SCALES in source.attrs)
