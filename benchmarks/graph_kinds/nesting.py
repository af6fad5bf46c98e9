"""Blocks that hold other blocks: branches, loops, scans and local functions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import helper

from benchmarks.graph_kinds.builder import Builder, Flow

Block = Callable[[Builder, Flow], Flow]


def _fitted(net: Builder, x: Flow, fill: Block, width: int) -> str:
    result = fill(net, x)
    return net.op("Identity", result.name) if result.width == width else net.dense(result.name, result.width, width)


def branch(net: Builder, x: Flow, fill: Block) -> Flow:
    """The rows' `mode` is 0 or 1, so one kind of condition leaves a branch that no row takes."""
    net.settings.inputs["mode"] = np.int64, ("batch",)
    threshold, width, bodies = net.pick(0, 0, 5), net.width(), {}
    condition = net.op(
        "Greater", net.cast(net.op("Gather", "mode", net.integers(0)), np.float32), net.constant(threshold, np.float32)
    )
    for name in ("then_branch", "else_branch"):
        body = net.inner()
        is_taken = (name == "else_branch" or not threshold) and not net.in_branch
        body.in_branch, body.is_observed = True, net.is_observed and is_taken and not net.in_scan
        bodies[name] = body.graph([], [body.info(_fitted(body, x, fill, width), None, None, width)])
    return Flow(net.op("If", condition, **bodies), width)


def loop(net: Builder, x: Flow, fill: Block) -> Flow:
    body = net.inner()
    body.is_observed &= not net.in_scan
    count, going, state, carried = (body.name() for _ in range(4))
    inputs = [body.info(count, dtype=np.int64), body.info(going, dtype=np.bool_), body.info(state, None, None, x.width)]
    starts, result, more = [x.name], _fitted(body, Flow(state, x.width), fill, x.width), []
    match net.pick("plain", "carried weights", "stacked weights"):
        case "carried weights":
            starts.append(net.weights(x.width, x.width, fan_in=x.width))
            inputs.append(body.info(carried, x.width, x.width))
            more.append(body.info(body.op("Identity", carried), x.width, x.width))
            result = body.op("MatMul", result, carried)
        case "stacked weights":  # enough of them not to count as a small table, which stays exact
            stack = net.weights(max(4, 4096 // x.width**2 + 1), x.width, x.width, fan_in=x.width)
            result = body.op("MatMul", result, body.op("Gather", stack, count))
    result = body.op("Add", body.op("Mul", result, body.constant(0.5)), body.op("Mul", state, body.constant(0.8)))
    outputs = [body.info(body.op("Identity", going), dtype=np.bool_), body.info(result, None, None, x.width), *more]
    outputs.append(body.info(body.op("Neg", result), None, None, x.width))
    limits = net.integers(net.pick(1, 2, 3)), net.constant(True, np.bool_)
    last, *_, passes = net.many("Loop", *limits, *starts, outputs=len(outputs) - 1, body=body.graph(inputs, outputs))
    if net.chance():
        last = net.op("Gather", passes, net.integers(0))
    return Flow(net.reshape(last, 0, 0, x.width), x.width)


def scan(net: Builder, x: Flow, fill: Block) -> Flow:
    body = net.inner()
    body.in_scan = True
    state, item = body.name(), body.name()
    if net.chance(0.3):  # over layers, as JAX exports them
        result = body.op("Add", body.op("Tanh", body.op("MatMul", state, item)), state)
        inputs = [body.info(state, None, None, x.width), body.info(item, x.width, x.width)]
        graph = body.graph(inputs, [body.info(result, None, None, x.width)])
        stack = net.weights(8, x.width, x.width, fan_in=30 * x.width)
        return Flow(net.op("Scan", x.name, stack, body=graph, num_scan_inputs=1), x.width)
    step = Flow(
        body.listed("Unsqueeze", body.op("Add", item, body.op("Mul", state, body.constant(0.3))), axes=[1]), x.width
    )
    result = body.op("Tanh", body.listed("Squeeze", _fitted(body, step, fill, x.width), axes=[1]))
    ends = [
        [body.info(name, None, x.width) for name in names]
        for names in ((state, item), (result, body.op("Neg", result)))
    ]
    start = net.op("Gather", x.name, net.integers(0), axis=1)
    settings = {"scan_input_axes": [1], "scan_output_axes": [1], "scan_input_directions": [net.pick(0, 1)]}
    steps = net.many("Scan", start, x.name, outputs=2, body=body.graph(*ends), num_scan_inputs=1, **settings)[1]
    return Flow(steps, x.width)


def function(net: Builder, x: Flow, fill: Block) -> Flow:
    """Called twice, with weights as an argument and a slope as an attribute."""
    body = net.inner(is_closed=True)
    source, weights, name = body.name(), body.name(), f"Block_{body.name()}"
    before = net.settings.float_kernels
    product = body.op("MatMul", _fitted(body, Flow(source, x.width), fill, x.width), weights)
    result = body.op("Add", body.op("LeakyRelu" if net.dtype is not np.float64 else "Tanh", product), source)
    if body.nodes[-2].op_type == "LeakyRelu":
        body.nodes[-2].attribute.add(name="alpha", ref_attr_name="slope", type=1)
    net.settings.float_kernels += net.settings.float_kernels - before
    imports = [helper.make_opsetid(*pair) for pair in (("", net.opset), ("local", 1), ("com.microsoft", 1))]
    made = helper.make_function("local", name, [source, weights], [result], body.nodes, imports, ["slope"])
    net.settings.functions.append(made)
    for slope in (0.1, 0.6):
        x = Flow(
            net.op(f"local.{name}", x.name, net.weights(x.width, x.width, fan_in=4 * x.width), slope=slope), x.width
        )
    return x
