"""Blocks about what lies between the layers: masks, other inputs, and operators whose meaning changed with opsets."""

from __future__ import annotations

import numpy as np

from benchmarks.graph_kinds.builder import Builder, Flow
from benchmarks.graph_kinds.layers import dense

VOCABULARY = 600


def attention(net: Builder, x: Flow) -> Flow:
    net.settings.inputs["keep"] = np.bool_, ("batch", "steps")
    query, key, value = (
        net.turn(net.reshape(net.dense(x.name, x.width, 32), 0, 0, 2, 16), *order)
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    scores = net.op("Mul", net.op("MatMul", query, key), net.constant(1 / 8))
    keep = net.listed("Unsqueeze", "keep", axes=[1, 2])
    lowest = net.constant(net.pick(-np.inf, -1e4, np.finfo(net.dtype).min))
    if net.chance():
        scores = net.op("Where", keep, scores, lowest)
    else:
        scores = net.op("Add", scores, net.op("Where", keep, net.constant(0), lowest))
    mixed = net.op("MatMul", net.op("Softmax", scores, axis=3), value)
    context = net.reshape(net.turn(mixed, 0, 2, 1, 3), 0, 0, 32)
    return Flow(net.op("Add", net.dense(context, 32, x.width), x.name), x.width)


def lookup(net: Builder, x: Flow) -> Flow:
    net.settings.inputs.setdefault("ids", (net.pick(np.int64, np.int32), ("batch", "steps")))
    match net.pick("rows", "columns", "matrices"):
        case "rows":
            found = net.op("Gather", net.weights(VOCABULARY, x.width, fan_in=2), "ids")
        case "columns":
            found = net.turn(net.op("Gather", net.weights(x.width, VOCABULARY, fan_in=2), "ids", axis=1), 1, 2, 0)
        case _:
            found = net.reshape(net.op("Gather", net.weights(VOCABULARY, 1, x.width, fan_in=2), "ids"), 0, 0, x.width)
    return dense(net, Flow(net.op("Add", x.name, found), x.width))


def empty_cache(net: Builder, x: Flow) -> Flow:
    net.settings.inputs["past"] = net.dtype, ("batch", "past", 24)
    joined = net.op("Concat", net.dense("past", 24, x.width), x.name, axis=1)
    return dense(net, Flow(joined, x.width))


def option(net: Builder, x: Flow) -> Flow:
    """An input that has a default."""
    net.settings.inputs["gain"] = net.dtype, (1,)
    return dense(net, Flow(net.op("Mul", x.name, "gain"), x.width))


def tapped(net: Builder, x: Flow) -> Flow:
    """An output that is also read inside, sometimes as a sequence."""
    x = dense(net, x)
    if net.opset >= 11 and net.chance(0.3):
        name = net.op("SequenceConstruct", x.name, net.op("Neg", x.name))
        output = net.info(name, "batch", "steps", x.width)
        output.type.sequence_type.elem_type.CopyFrom(net.info(name, "batch", "steps", x.width).type)
    else:
        output = net.info(x.name, "batch", "steps", x.width)
    net.settings.outputs.append(output)
    return x


def norm(net: Builder, x: Flow) -> Flow:
    gain, shift = net.constant(net.rng.uniform(0.5, 1.5, x.width)), net.bias(x.width)
    if net.opset >= 17 and net.chance():
        return dense(net, Flow(net.op("LayerNormalization", x.name, gain, shift), x.width))
    centred = net.op("Sub", x.name, net.listed("ReduceMean", x.name, axes=[-1]))
    variance = net.listed("ReduceMean", net.op("Pow", centred, net.constant(2)), axes=[-1])
    unit = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, net.constant(1e-3))))
    return dense(net, Flow(net.op("Add", net.op("Mul", unit, gain), shift), x.width))


def changed_operator(net: Builder, x: Flow) -> Flow:
    x, old = dense(net, x), net.opset < 11
    forms = ("Softmax", "LogSoftmax", "Clip", "Pad", "Split", "ReduceSum", "Dropout", "TopK", "Scatter", "Resize")
    match form := net.pick(*forms[: 9 + (net.dtype is not np.float64)]):
        case "Softmax" | "LogSoftmax":
            shares = net.op(form, x.name, **net.pick({}, {"axis": 1}, {"axis": 2}))
            result = net.op("Add", x.name, net.op("Mul", shares, net.constant(3 if form == "Softmax" else 0.1)))
        case "Clip" if old or net.dtype is np.float32:
            bounds = net.pick({"min": -0.9}, {"min": 0.0, "max": 6.0}, {"max": 1.5}, {"min": -1.0, "max": 1.0})
            given = (net.constant(bounds[name]) if name in bounds else "" for name in ("min", "max"))
            result = net.op("Clip", x.name, **bounds) if old else net.op("Clip", x.name, *given)
        case "Pad":
            other = {"mode": net.pick("constant", "edge", "reflect")} | ({"value": 0.5} if old else {})
            padded = net.listed("Pad", x.name, pads=[0, 0, 2, 0, 0, 0], other=other)
            result = net.listed("Slice", padded, starts=[0], ends=[-2], axes=[2])
        case "Split":
            parts = net.listed("Split", x.name, split=[5, x.width - 5], outputs=2, other={"axis": 2})
            result = net.op("Concat", *parts[::-1], axis=2)
        case "ReduceSum":
            total = net.listed("Squeeze", net.listed("ReduceSum", x.name, axes=[2]), axes=[2])
            total = net.op("Mul", net.listed("Unsqueeze", total, axes=[2]), net.constant(1 / x.width))
            result = net.op("Sub", x.name, total)
        case "TopK" if net.dtype is np.float32:
            given, named = ([], {"k": 1}) if net.opset < 10 else ([net.integers([1])], {})
            largest = net.many("TopK", x.name, *given, outputs=2, **named)[0]
            result = net.op("Sub", x.name, net.op("Mul", largest, net.constant(0.2)))
        case "Scatter":
            first = net.listed("Slice", x.name, starts=[0], ends=[1], axes=[2])
            places = net.op("Expand", net.integers(3), net.op("Shape", first))
            result = net.op("Scatter" if old else "ScatterElements", x.name, places, first, axis=2)
        case "Resize":
            return dense(net, _resized(net, x))
        case _:
            result = net.op("Dropout", x.name, **({"ratio": 0.3} if net.opset < 12 else {}))
    return dense(net, Flow(result, x.width))


def _resized(net: Builder, x: Flow) -> Flow:
    factor, mode = net.pick(2, 1.5, *[0.75] * (net.opset > 9)), net.pick("nearest", "linear")
    scales = net.constant([1, 1, 1, factor], np.float32)
    given = [scales] if net.opset < 11 else [net.constant([], np.float32) if net.opset < 13 else "", scales]
    image = net.op(
        "Upsample" if net.opset < 10 else "Resize", net.listed("Unsqueeze", x.name, axes=[1]), *given, mode=mode
    )
    return Flow(net.listed("Squeeze", image, axes=[1]), int(x.width * factor))
