"""Writes one layer: its parameters as the plan has them, and the fused operator that runs it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from featherweight.engine.backends.mxnet.describe import (
    KERNELS,
    Unit,
    find_units,
    folded_bias,
    from_matrix,
    in_order,
    norm_factors,
)
from featherweight.engine.backends.mxnet.draft import SCALES, SHIFT, SOURCE, Draft, Integers
from featherweight.engine.backends.mxnet.network import VARIABLE, Network, Op, write_ops
from featherweight.engine.core.signature import Arrays

_LARGEST = 127


def with_rounded_weights(draft: Draft, unit: Unit, arrays: Arrays) -> Unit:
    """The kernels take float weights and round them when they load. These they round to the plan's integers."""
    name = unit.layer.inputs[1]
    integers, steps = _unfolded(draft, unit, arrays)
    rounded = np.where(steps != 0, _reaching_the_end(integers) * steps, draft.source.params[name])
    return _with_weights(unit, draft.changed_parameter(name, rounded.astype(np.float32)))


def with_integer_weights(draft: Draft, unit: Unit, arrays: Arrays) -> Unit:
    """Stored as int8, and made float on each call."""
    name, (stored, scales) = unit.layer.inputs[1], _stored(draft, unit, *_unfolded(draft, unit, arrays))
    cast = draft.add_new(Op(f"{name}_cast", "Cast", (stored,), {"dtype": "float32"}))
    return _with_weights(unit, draft.add_new(Op(f"{name}_dequantize", "broadcast_mul", (cast, scales))))


def narrow_product(draft: Draft, unit: Unit, arrays: Arrays, source: Integers) -> None:
    """A dense layer on 7-bit weights: without VNNI, its kernel adds 128 to a signed input, and then saturates.

    That kernel takes integers only with one scale, so the channels' scales and the bias follow it.
    """
    layer, (integers, steps) = unit.layer, _unfolded(draft, unit, arrays)
    stored, scales = _stored(draft, unit, np.rint(integers / 2), 2 * steps.ravel())
    ends = [
        draft.new_parameter(f"{stored}_{end}", np.full(1, x * _LARGEST, np.float32))
        for end, x in (("min", -1), ("max", 1))
    ]
    bare = replace(layer, inputs=(layer.inputs[0], stored), attrs={**layer.attrs, "no_bias": "True"})
    op = fused(Unit(bare), source.data, None)
    attrs = {"quantized": "true", "enable_float_output": "true"}
    product = draft.add_new(
        replace(op, name=f"quantized_{op.name}", inputs=(*op.inputs, *source.limits, *ends), attrs=attrs)
    )
    scaled = Op(layer.name, "broadcast_mul", (product, scales))
    if unit.bias:
        scaled = Op(
            layer.name, "broadcast_add", (draft.add_new(replace(scaled, name=f"{layer.name}_scaled")), unit.bias)
        )
    draft.add(scaled)


def with_bias(draft: Draft, unit: Unit, arrays: Arrays, shift: float = 0.0) -> Unit:
    """With the plan's correction, and with `shift` added to every output."""
    before = folded_bias(draft.source, unit)
    change = np.zeros_like(norm_factors(draft.source, unit)) + np.float32(shift)
    if "bias" in arrays:
        change += arrays["bias"] if before is None else arrays["bias"] - before
    if not change.any():
        return unit
    attrs, layer = {SHIFT: repr(shift)} if shift else {}, unit.layer
    if unit.norm:
        inputs = list(unit.norm.inputs)
        inputs[2] = draft.changed_parameter(inputs[2], draft.source.params[inputs[2]] + change, attrs)
        return replace(unit, norm=replace(unit.norm, inputs=tuple(inputs)))
    if unit.bias:
        bias = draft.changed_parameter(unit.bias, draft.source.params[unit.bias] + change, attrs)
    else:
        bias = draft.new_parameter(f"{layer.name}_bias", change, attrs)
    return replace(
        unit, layer=replace(layer, inputs=(*layer.inputs[:2], bias), attrs={**layer.attrs, "no_bias": "False"})
    )


def fused(unit: Unit, data: str, activation: Op | None, addend: str | None = None) -> Op:
    """The layer, its norm, the sum if there is an addend, and the activation, as one float operator."""
    steps = [op for op in (unit.layer, unit.norm) if op]
    operands = [op.inputs[1:] for op in steps]
    attrs = {"with_bn": "true"} if unit.norm else {}
    if addend and unit.sum:
        steps, operands = [*steps, unit.sum], [*operands, (addend,)]
        attrs["with_sum"] = "true"
    if activation:
        steps, operands = [*steps, activation], [*operands, ()]
        key = "with_eltwise" if unit.layer.op == "FullyConnected" else "with_postsum_act" if addend else "with_act"
        attrs[key] = "true"
    inner = [Op("input", VARIABLE)]
    for step, tensors in zip(steps, operands, strict=True):
        variables = [Op(f"{step.name}_input{index}", VARIABLE) for index, _ in enumerate(tensors, 1)]
        inner += [*variables, replace(step, inputs=(inner[-1].name, *(variable.name for variable in variables)))]
    inputs = data, *(tensor for tensors in operands for tensor in tensors)
    return Op(steps[-1].name, KERNELS[unit.layer.op], inputs, attrs, (write_ops(inner, [inner[-1].name]),))


def in_float(unit: Unit) -> list[Op]:
    """The fused operator, if there is one, and those that it cannot take in."""
    if not unit.has_kernel:
        return unit.ops
    clamp = unit.clamp and (unit.clamp if unit.clamp.op == "clip" else relu(unit.clamp.name))
    if clamp and (unit.leaky or (unit.layer.op, clamp.op) == ("FullyConnected", "clip")):
        return [fused(unit, unit.layer.inputs[0], unit.leaky), *unit.ops[-1:]]
    return [fused(unit, unit.layer.inputs[0], unit.leaky or clamp, unit.addend)]


def fuse(network: Network) -> Network:
    """What a bind would do, which is wrong where a convolution is read both by a norm and by something else."""
    ops = [op for op in network.ops.values() if op.op == VARIABLE]
    for step in in_order(network, find_units(network)):
        ops += in_float(step) if isinstance(step, Unit) else [step]
    return Network.of(ops, network.outputs, network.params, network.inputs)


def relu(name: str) -> Op:
    return Op(name, "Activation", attrs={"act_type": "relu"})


def _with_weights(unit: Unit, tensor: str) -> Unit:
    return replace(unit, layer=replace(unit.layer, inputs=(unit.layer.inputs[0], tensor, *unit.layer.inputs[2:])))


def _stored(draft: Draft, unit: Unit, integers: np.ndarray, steps: np.ndarray) -> tuple[str, str]:
    name = unit.layer.inputs[1]
    scales = draft.new_parameter(f"{name}_scales", steps)
    attrs = {SOURCE: name, **draft.source.ops[name].attrs, SCALES: scales}
    return draft.new_parameter(f"{name}_quantize", integers.astype(np.int8), attrs), scales


def _unfolded(draft: Draft, unit: Unit, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """The integers, and each channel's step before the norm, so that every parameter keeps its meaning."""
    shape, factors = draft.source.params[unit.layer.inputs[1]].shape, norm_factors(draft.source, unit)
    integers = arrays["integers"].astype(np.int16) - arrays["zero_point"]
    scales = np.broadcast_to(arrays["scale"], (*integers.shape[:2], 1)).ravel()
    steps = np.divide(scales, factors, out=np.zeros_like(factors), where=factors != 0)
    return from_matrix(integers, shape), steps.reshape(-1, *[1] * (len(shape) - 1))


def _reaching_the_end(integers: np.ndarray) -> np.ndarray:
    """A kernel maps each channel's largest weight to 127. Moving it there can cost less than rounding all anew."""
    rows = integers.reshape(len(integers), -1).copy()
    places = np.arange(len(rows)), np.abs(rows).argmax(1)
    worthwhile = (_LARGEST - np.abs(rows[places])) ** 2 < max(rows.shape[1] / 12, 2)
    rows[places] = np.where(worthwhile, _LARGEST * np.sign(rows[places]), rows[places])
    return rows.reshape(integers.shape)
