"""Rounding that gradients pass through, in plain operators, so that it runs on any device and in both modes.

It gives the values of `core.scheme` and `core.rounding`. State is held in parameters, so checkpoints carry it.
Choices are made by `select`: a branch slows graph mode down, and a cast takes a millisecond in PyNative mode.
"""

from __future__ import annotations

import numpy as np
from mindspore import Tensor, float32, ops

from featherweight.engine.backends.mindspore.cloning import parameter
from featherweight.engine.backends.mindspore.whole import Whole
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.ranges import Schedule
from featherweight.engine.core.rounding import PAIR_LIMIT
from featherweight.engine.core.scheme import SMALLEST_SCALE, Scheme, activation_grid, activation_scheme


class SimulatedFakeQuantizer(Whole):
    """`step` counts its calls in training mode."""

    def __init__(self, scheme: Scheme, schedule: Schedule, ema: bool) -> None:
        super().__init__(auto_prefix=False)
        self.scheme = scheme
        self.bit_num, self.symmetric, self.narrow_range = scheme.bits, scheme.symmetric, scheme.narrow
        self.ema, self.ema_decay, self.quant_delay = ema, float(schedule.momentum), schedule.delay
        self.per_channel = scheme.granularity == "channel"
        self.lowest, self.highest = float(scheme.lowest), float(scheme.highest)
        self.middle = 0.0 if scheme.signed else 2.0 ** (scheme.bits - 1)
        # A tensor: the graph compiler can take a float this small for 0.0, and mix up the calls that have either.
        self.smallest_scale = Tensor(SMALLEST_SCALE, float32)
        self.step = parameter(np.int32(0), "step")

    def asymmetric_grid(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        scale = ops.maximum((high - low) / (self.highest - self.lowest), self.smallest_scale)
        return scale, ops.round(self.lowest - low / scale)

    def symmetric_scale(self, low: Tensor, high: Tensor) -> Tensor:
        scale = ops.maximum(high / (self.highest - self.middle), low / (self.lowest - self.middle))
        return ops.maximum(scale, self.smallest_scale)

    def clipped(self, steps: Tensor, zero_point: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(steps, self.lowest - zero_point), self.highest - zero_point)

    def settings(self, per_channel: str = "False") -> str:
        return (
            f"bit_num={self.bit_num}, symmetric={self.symmetric}, narrow_range={self.narrow_range}, "
            f"ema={self.ema}({self.ema_decay}), per_channel={per_channel}, quant_delay={self.quant_delay}"
        )

    def extend_repr(self) -> str:
        return self.settings()


class SimulatedFakeQuantizerPerLayer(SimulatedFakeQuantizer):
    """For activations. Until a batch has given it a range, it passes values on as they are."""

    def __init__(self, scheme: Scheme, schedule: Schedule, ema: bool, label: str = "") -> None:
        super().__init__(scheme, schedule, ema)
        self.label, self.freeze_after = label, schedule.freeze_ranges_after
        self.float_min, self.float_max = parameter(np.float32(0), "float_min"), parameter(np.float32(0), "float_max")
        self.batches = parameter(np.float32(0), "batches")

    def construct(self, x: Tensor) -> Tensor:
        fixed, step = ops.stop_gradient(x), self.step + 0
        values = fixed.astype(float32)
        if self.training:
            ops.assign(self.step, step + 1)
            low, high = self.observe(values, step)
        else:
            low, high = self.float_min + 0.0, self.float_max + 0.0
        scale, zero_point = self.grid(low, high)
        steps = ops.round(values * (1.0 / scale))
        clipped = self.clipped(steps, zero_point)
        # A mask, since the gradient of a clip is one half on its bounds.
        rounded = (clipped * scale).astype(x.dtype) + (ops.select(steps == clipped, x, fixed) - fixed)
        if self.training and self.quant_delay == 0:
            return rounded
        return ops.select(ops.logical_and(step >= self.quant_delay, self.batches > 0), rounded, x)

    def observe(self, values: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        low, high = values.min(), values.max()
        counts = ops.isfinite(low + high)  # one bad batch must not ruin the range
        if self.freeze_after is not None:
            counts = ops.logical_and(counts, ops.logical_or(step < self.freeze_after, self.batches == 0))
        batches = ops.select(counts, self.batches + 1.0, self.batches)
        if self.ema:  # as core.ranges.MovingRange
            weight = ops.maximum(1.0 / batches, 1.0 - self.ema_decay)
            low = self.float_min + weight * (low - self.float_min)
            high = self.float_max + weight * (high - self.float_max)
        else:
            low = ops.minimum(low, low + self.ema_decay * (self.float_min - low))
            high = ops.maximum(high, high + self.ema_decay * (self.float_max - high))
        low, high = ops.select(counts, low, self.float_min), ops.select(counts, high, self.float_max)
        ops.assign(self.float_min, low)
        ops.assign(self.float_max, high)
        ops.assign(self.batches, batches)
        return low, high

    def grid(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        low, high = ops.minimum(low, 0.0), ops.maximum(high, 0.0)
        high = ops.select(low == high, high + 1.0, high)
        scale, zero_point = self.asymmetric_grid(low, high)
        if self.symmetric:
            scale = ops.select(low < 0, self.symmetric_scale(low, high), scale)
            zero_point = ops.select(low < 0, ops.zeros_like(zero_point) + self.middle, zero_point)
        return scale, zero_point

    def deployed(self) -> Quantizer:
        """On all of uint8, as kernels have it. A grid that starts at zero keeps doing so, and so does a ReLU's work."""
        low, high = min(float(self.float_min), 0.0), max(float(self.float_max), 0.0)
        scheme = activation_scheme(low, self.symmetric)
        grid = activation_grid(Scheme(8, False, scheme.symmetric, self.narrow_range, "tensor"), low, high)
        return Quantizer(float(grid.scale), int(grid.zero_point) if low < 0 else 0, signed=False)


class SimulatedWeightQuantizer(SimulatedFakeQuantizer):
    """Its range is that of the weights as they are now. Output channels are the first axis."""

    def __init__(self, scheme: Scheme, schedule: Schedule, ema: bool, channels: int, limit_pairs: bool) -> None:
        super().__init__(scheme, schedule, ema)
        self.channels, self.limit_pairs = channels, limit_pairs
        self.axes = (1,) if self.per_channel else (0, 1)

    def construct(self, weights: Tensor) -> Tensor:
        fixed, step = ops.stop_gradient(weights), self.step + 0
        if self.training:  # not in a method, which graph mode would drop if its result went unused
            ops.assign(self.step, step + 1)
        rows = fixed.astype(float32).reshape(self.channels, -1)
        low = ops.minimum(ops.amin(rows, self.axes, True), 0.0)
        high = ops.maximum(ops.amax(rows, self.axes, True), 0.0)
        if self.limit_pairs and rows.shape[1] > 1:
            reach = ops.amax(ops.abs(self.pair_sums(fixed)), self.axes, True) * (self.highest / PAIR_LIMIT)
            low, high = ops.minimum(low, -reach), ops.maximum(high, reach)
        if self.symmetric:
            scale = self.symmetric_scale(low, high)
            steps = ops.round(rows / scale)
        else:
            scale, zero_point = self.asymmetric_grid(low, high)
            steps = self.clipped(ops.round(rows / scale), zero_point)
        rounded = (steps * scale).reshape(weights.shape).astype(weights.dtype) + (weights - fixed)
        return ops.select(step >= self.quant_delay, rounded, weights) if self.quant_delay else rounded

    def pair_sums(self, weights: Tensor) -> Tensor:
        rows = (weights.transpose(0, 2, 3, 1) if weights.ndim == 4 else weights).reshape(self.channels, -1)
        return rows[:, : rows.shape[1] // 2 * 2].astype(float32).reshape(self.channels, -1, 2).sum(2)

    def extend_repr(self) -> str:
        return self.settings(f"True(0, {self.channels})" if self.per_channel else "False")

    def _get_name(self) -> str:
        """It is printed by its granularity, as in MindSpore Golden Stick."""
        return f"SimulatedFakeQuantizerPer{'Channel' if self.per_channel else 'Layer'}"
