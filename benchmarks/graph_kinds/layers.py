"""Blocks whose weights are read in every way that ONNX has. Each takes a flow and gives one."""

from __future__ import annotations

import math

import numpy as np

from benchmarks.graph_kinds.builder import Builder, Flow


def dense(net: Builder, x: Flow) -> Flow:
    width = net.width()
    return Flow(net.op(net.pick("Relu", "Tanh", "Identity"), net.dense(x.name, x.width, width)), width)


def gemm(net: Builder, x: Flow) -> Flow:
    width, turn_data, turn_weights, is_left = net.width(), net.chance(), net.chance(), net.chance(0.3)
    rows = net.reshape(x.name, -1, x.width)
    data = net.turn(rows, 1, 0) if turn_data != is_left else rows
    weights = net.weights(*(x.width, width)[:: -1 if turn_weights != is_left else 1], fan_in=x.width)
    shapes = [(width, 1), (1,), ()] if is_left else [(width,), (1, width), (1, 1), ()]
    bias = [net.bias(*net.pick(*shapes))] if net.opset < 11 or net.chance(0.8) else []
    if bias and net.chance(0.2):
        bias = [net.op("Mul", bias[0], net.op("Tanh", _first_value(net, x)))]
    operands, turns = (data, weights), (int(turn_data), int(turn_weights))
    operands, turns = (operands[::-1], turns[::-1]) if is_left else (operands, turns)
    factors = {"alpha": net.pick(1.0, 0.5, -1.5), "beta": net.pick(1.0, 0.0, -2.0)}
    result = net.op("Gemm", *operands, *bias, transA=turns[0], transB=turns[1], **factors)
    leading = net.listed("Slice", net.op("Shape", x.name), starts=[0], ends=[2])
    shape = net.op("Concat", leading, net.integers([width]), axis=0)
    result = net.op("Reshape", net.turn(result, 1, 0) if is_left else result, shape)
    return Flow(net.reshape(result, 0, 0, width), width)


def _first_value(net: Builder, x: Flow) -> str:
    return net.op("Gather", net.reshape(x.name, -1), net.integers(0))


def matmul_ranks(net: Builder, x: Flow) -> Flow:
    width, heads = net.width(), net.pick(2, 3)
    match net.pick("left", "vector", "left vector", "leading one", "stack", "left stack"):
        case "left":
            turned = net.op("MatMul", net.weights(width, x.width, fan_in=x.width), net.turn(x.name, 0, 2, 1))
            return Flow(net.turn(turned, 0, 2, 1), width)
        case "vector":
            score = net.op("MatMul", x.name, net.weights(x.width, fan_in=x.width))
        case "left vector":
            score = net.op("MatMul", net.weights(x.width, fan_in=x.width), net.turn(x.name, 0, 2, 1))
        case "leading one":
            return Flow(net.op("MatMul", x.name, net.weights(1, x.width, width, fan_in=x.width)), width)
        case "stack":
            stack = net.weights(*net.pick((), (1,)), heads, x.width, 16, fan_in=x.width)
            product = net.op("MatMul", net.listed("Unsqueeze", x.name, axes=[1]), stack)
            return Flow(net.reshape(net.turn(product, 0, 2, 1, 3), 0, 0, 16 * heads), 16 * heads)
        case _:
            columns = net.listed("Unsqueeze", net.turn(x.name, 0, 2, 1), axes=[1])
            product = net.op("MatMul", net.weights(heads, 16, x.width, fan_in=x.width), columns)
            return Flow(net.reshape(net.turn(product, 0, 3, 1, 2), 0, 0, 16 * heads), 16 * heads)
    gate = net.listed("Unsqueeze", net.op("Sigmoid", score), axes=[2])
    return dense(net, Flow(net.op("Mul", x.name, net.op("Add", gate, gate)), x.width))


def einsum(net: Builder, x: Flow) -> Flow:
    def apply(equation: str, source: str, *shape: int, fan_in: int) -> str:
        operands = [source, net.weights(*shape, fan_in=fan_in)]
        return net.op("Einsum", *(operands if equation[0] in "b." else operands[::-1]), equation=equation)

    width = net.width()
    if net.chance():
        equation, turned = net.pick(("btc,cd->btd", 0), ("...c, dc -> ...d", 1), ("dc,btc->btd", 1), ("...c,cd", 0))
        return Flow(apply(equation, x.name, *(x.width, width)[:: -1 if turned else 1], fan_in=x.width), width)
    heads = apply(net.pick("btc,hce->bthe", "hce,btc->bthe"), x.name, 3, x.width, 16, fan_in=x.width)
    if net.chance():
        heads = apply("bthe,hef->bthf", heads, 3, 16, 16, fan_in=16)
    return Flow(apply("bthe,edh->btd", heads, 16, width, 3, fan_in=48), width)


def tied(net: Builder, x: Flow) -> Flow:
    width = net.width()
    weights, result = net.weights(x.width, width, fan_in=math.sqrt(x.width * width) * 1.5), x.name
    for _ in range(net.pick(1, 2)):
        result = net.op("MatMul", net.op("Tanh", net.op("MatMul", result, weights)), net.turn(weights, 1, 0))
    return Flow(result, x.width)


def convolution(net: Builder, x: Flow) -> Flow:
    """One, two or three spatial axes, of which the first is the steps."""
    extra = net.pick((), (2,), (2, 2))
    cells, channels = math.prod(extra), net.pick(8, 12, 16)
    image = net.reshape(net.dense(x.name, x.width, channels * cells), 0, 0, channels, *extra)
    order = (0, 2, 1, *range(3, 3 + len(extra)))
    image = net.turn(image, *order)
    for _ in range(net.pick(1, 2)):
        result = _convolved(net, x, image, channels, 1 + len(extra))
        image = net.op("Add", result, image) if net.chance(0.3) else result
    if net.chance(0.3):
        window = {"kernel_shape": [3] + [1] * len(extra), "pads": ([1] + [0] * len(extra)) * 2}
        pooled = net.op(net.pick("MaxPool", "AveragePool"), image, **window)
        image = _convolved(net, x, pooled, channels, 1 + len(extra))
    return Flow(net.reshape(net.turn(image, *order), 0, 0, channels * cells), channels * cells)


def _convolved(net: Builder, x: Flow, image: str, channels: int, axes: int) -> str:
    groups, kernel = net.pick(1, 1, 2, channels), [net.pick(1, 3) for _ in range(axes)]
    operator, dilation = net.pick("Conv", "Conv", "Conv", "ConvTranspose"), net.pick(1, 1, 2)
    fan_in = channels // groups * kernel[0] * (2 ** kernel[1:].count(3)) / 1.5
    settings: dict[str, object] = {
        "pads": [size // 2 * dilation for size in kernel] * 2,
        "dilations": [dilation] * axes,
    }
    if operator == "Conv" and net.chance(0.2):
        settings = {"auto_pad": net.pick("SAME_UPPER", "SAME_LOWER")}
    bias = [net.bias(channels)] if net.chance(0.7) else []
    if bias and net.chance(0.2):
        bias = [net.op("Mul", bias[0], net.op("Tanh", _first_value(net, x)))]
    net.settings.float_kernels += operator == "ConvTranspose" or not net.is_observed
    weights = net.weights(channels, channels // groups, *kernel, fan_in=fan_in)
    result = net.op(operator, image, weights, *bias, group=groups, **settings)
    if net.chance(0.3):
        gain, variance = (net.constant(net.rng.uniform(0.7, 1.4, channels)) for _ in range(2))
        result = net.op("BatchNormalization", result, gain, net.bias(channels), net.bias(channels), variance)
    return net.op(net.pick("Relu", "LeakyRelu", "Identity"), result)


def recurrent(net: Builder, x: Flow) -> Flow:
    operator, gates = net.pick(("LSTM", 4), ("GRU", 3), ("GRU", 3), ("RNN", 1))
    direction, hidden = net.pick("forward", "reverse", "bidirectional"), net.pick(16, 17, 24)
    is_wide = operator == "GRU" and net.chance(0.2)
    hidden = 384 if is_wide else hidden
    ways = 1 + (direction == "bidirectional")
    inputs = [net.weights(ways, gates * hidden, depth, fan_in=depth) for depth in (x.width, hidden)]
    inputs.append(net.bias(ways, 2 * gates * hidden) if net.chance(0.7) else "")
    steps = net.turn(x.name, 1, 0, 2)
    if net.chance(0.3):
        first = net.op("Gather", steps, net.integers([0] * ways))
        inputs += ["", net.op("Tanh", net.dense(first, x.width, hidden))]
    settings = {"linear_before_reset": net.pick(0, 1)} if operator == "GRU" else {}
    settings |= {"clip": 3.0} if net.chance(0.15) else {}
    every, last = net.many(operator, steps, *inputs, outputs=2, hidden_size=hidden, direction=direction, **settings)
    if net.chance(0.3):
        every = net.op("Add", every, last)
    net.settings.float_kernels += operator != "LSTM" and (not is_wide or "clip" in settings)
    result = net.reshape(net.turn(every, 2, 0, 1, 3), 0, 0, ways * hidden)
    flow = Flow(net.op("Add", result, result), ways * hidden)
    return dense(net, flow) if is_wide else flow


def quantized_before(net: Builder, x: Flow) -> Flow:
    """A layer as another tool left it, and one in float that reads its result."""
    width = net.width()
    weights = net.normal(x.width, width, fan_in=x.width)
    step = np.abs(weights).max() / 63  # seven bits, which no CPU saturates on
    integers, scale = net.constant(np.rint(weights / step), np.int8), net.constant(step)
    zero, grid = net.constant(0, np.int8), (net.constant(0.04), net.constant(128, np.uint8))
    source = net.op("Tanh", x.name)
    fine = net.constant(1 / 127), grid[1]
    match net.pick("pairs", "trained", "operators", "dynamic", "four bits"):
        case "pairs" | "trained" as form:
            stored = integers if form == "pairs" else net.op("QuantizeLinear", net.constant(weights), scale, zero)
            source = net.op("DequantizeLinear", net.op("QuantizeLinear", source, *fine), *fine)
            product = net.op("MatMul", source, net.op("DequantizeLinear", stored, scale, zero))
            result = net.op("DequantizeLinear", net.op("QuantizeLinear", product, *grid), *grid)
        case "operators":
            source = net.op("QuantizeLinear", source, *fine)
            product = net.op("QLinearMatMul", source, *fine, integers, scale, zero, *grid)
            result = net.op("DequantizeLinear", product, *grid)
        case "dynamic":
            source, source_scale, source_zero = net.many("DynamicQuantizeLinear", source, outputs=3)
            product = net.cast(net.op("MatMulInteger", source, integers, source_zero))
            result = net.op("Mul", product, net.op("Mul", source_scale, scale))
        case _:
            blocks = -(-x.width // 16)
            packed = net.constant(net.rng.integers(0, 256, (width, blocks, 8)), np.uint8)
            scales = net.constant(np.full(width * blocks, x.width**-0.5 / 4))
            sizes = {"K": x.width, "N": width, "bits": 4, "block_size": 16}
            result = net.op("com.microsoft.MatMulNBits", source, packed, scales, **sizes)
    result = net.dense(net.reshape(result, 0, 0, width) if net.chance() else result, width, x.width)
    if net.chance():
        result = net.op("DequantizeLinear", net.op("QuantizeLinear", result, *grid), *grid)
    net.settings.float_kernels += 1  # the runtime does not join every pair that it is given
    return Flow(net.op("Add", result, result), x.width)
