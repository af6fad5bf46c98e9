"""Rounding that gradients pass through, on any device. It gives the values of `core.scheme` and `core.rounding`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.core.rounding import PAIR_LIMIT
from featherweight.engine.core.scheme import SMALLEST_SCALE, Scheme

# Takes the loss's gradient by the logarithm of a step size.
Learner = Callable[[torch.Tensor], None]
# A tensor without axes on a GPU, whose value the host does not know.
Number: TypeAlias = float | torch.Tensor

_GAINS = [0.9**power for power in range(12)]
_LEARNED_FROM = 2**19


def levels(values: torch.Tensor, scale: Number, zero_point: Number) -> torch.Tensor:
    """The uint8 integers less the zero point, as floats."""
    return (values.float() * (1 / scale)).clamp_(-zero_point, 255 - zero_point).round_()


def fake_activation(
    values: torch.Tensor, scale: Number, zero_point: Number, *, shared: bool, learner: Learner | None = None
) -> torch.Tensor:
    """`shared` says that the user's code gets the result, and may overwrite it. If not, it has `values`."""
    scale, zero_point = _beside(values, scale), _beside(values, zero_point)
    if values.requires_grad and torch.is_grad_enabled():
        return _Activation.apply(values, scale, zero_point, shared, learner)
    return levels(values, scale, zero_point).mul_(scale).to(values.dtype)


def fake_relu(values: torch.Tensor, scale: Number, *, in_place: bool, learner: Learner | None = None) -> torch.Tensor:
    """A quantizer that starts at zero does the work of the ReLU before it, which saves most of its own cost."""
    return _Relu.apply(values, _beside(values, scale), in_place, learner)


def _beside(values: torch.Tensor, number: Number) -> Number:
    """A model may lie on several devices."""
    return number.to(values.device) if isinstance(number, torch.Tensor) else number


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Any, scale: Number, zero_point: Number, shared: bool, learner: Learner | None) -> Any:
        rounded = levels(values, scale, zero_point).mul_(scale).to(values.dtype)
        # From the rounded values alone, the two end levels cannot be told from what was clipped to them.
        margin = 0.5 if shared else -0.5
        low: Any = -(zero_point + margin) * scale
        low = low.where(zero_point > 0, -math.inf) if torch.is_tensor(low) else low if zero_point else -math.inf
        ctx.bounds, ctx.learner = (low, (255 - zero_point + margin) * scale), learner
        _save(ctx, _sample(values), rounded, values if shared else rounded)
        return rounded

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _passed(ctx, gradient), None, None, None, None


class _Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Any, scale: Number, in_place: bool, learner: Learner | None) -> Any:
        exact = _sample(values).clone() if learner else None
        if in_place and values.dtype == torch.float32:
            rounded = values.mul_(1 / scale).clamp_(0, 255).round_().mul_(scale)
        else:
            rounded = levels(values, scale, 0).mul_(scale)
            rounded = values.copy_(rounded) if in_place else rounded.to(values.dtype)
        if in_place:
            ctx.mark_dirty(values)
        ctx.bounds, ctx.learner = (0.0, 254.5 * scale), learner
        _save(ctx, exact, rounded, rounded)
        return rounded

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _passed(ctx, gradient), None, None, None


def _save(ctx: Any, exact: torch.Tensor | None, rounded: torch.Tensor, witness: torch.Tensor) -> None:
    """`witness` shows what was clipped. By the logarithm of the step, a value's derivative is its error, or itself."""
    if not ctx.learner:
        ctx.save_for_backward(witness)
        return
    unclipped = _within(exact, _sample(witness), *ctx.bounds)
    ctx.save_for_backward(witness, _sample(rounded) - unclipped)


def _passed(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
    witness, *derivative = ctx.saved_tensors
    if ctx.learner:
        ctx.learner((_sample(gradient.detach()) * derivative[0]).sum(dtype=torch.float32))
    return _within(gradient, witness, *ctx.bounds)


def _within(values: Any, witness: torch.Tensor, low: Number, high: Number) -> torch.Tensor:
    """Zero where the witness is not between the bounds."""
    if isinstance(high, torch.Tensor):  # the fused kernel takes only numbers
        return values.masked_fill((witness <= low) | (witness >= high), 0)
    return torch.ops.aten.hardtanh_backward(values, witness, low, high)


def _sample(values: torch.Tensor) -> torch.Tensor:
    """One step size needs no more rows than these to learn from."""
    if values.numel() <= _LEARNED_FROM:
        return values
    return values[: math.ceil(len(values) * _LEARNED_FROM / values.numel())]


class FakeWeights:
    """One pass's rounding of a layer's weights. `gain` multiplies the step sizes, so that the largest weights clip."""

    def __init__(
        self, weights: torch.Tensor, layout: Layout, scheme: Scheme, limit_pairs: bool, gain: torch.Tensor | None = None
    ) -> None:
        self._layout, self._scheme = layout, scheme
        # A scale per channel does not depend on the order within a channel, which saves two copies.
        self._reordered = layout.order != "conv" or scheme.granularity == "group"
        weights = weights.detach()
        self._exact = self._sets(weights.float())
        self._scale, self._zero_point = _grid(self._exact, scheme, _pair_sums(weights, layout) if limit_pairs else None)
        rounded, self.inside = self._rounded(gain)
        self.values = self._restored(rounded).to(weights.dtype)

    def attach(self, weights: torch.Tensor, learner: Learner | None = None) -> torch.Tensor:
        needs_gradient = weights.requires_grad and torch.is_grad_enabled()
        return _Weights.apply(weights, self, learner) if needs_gradient else self.values

    def least_error_gain(self) -> torch.Tensor:
        """For each scale, in the shape that `gain` takes."""
        gains = torch.tensor(_GAINS, device=self._exact.device)
        errors = [self._per_scale((self._rounded(gain)[0] - self._exact).square_()) for gain in gains]
        return gains[torch.stack(errors).argmin(0)]

    def backward(self, gradient: torch.Tensor, learner: Learner | None) -> torch.Tensor:
        if self.inside is None:
            return gradient
        if learner:
            error = self._sets(self.values.float()) - self._exact * self.inside
            learner(self._per_scale(self._sets(gradient.detach().float()) * error))
        return gradient * self._restored(self.inside).to(gradient.dtype)

    def _rounded(self, gain: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor | None]:
        scale = self._scale if gain is None else self._scale * gain
        steps = (self._exact / scale).round_()
        if gain is None and self._scheme.symmetric:
            return steps.mul_(scale), None
        clipped = steps.clamp(self._scheme.lowest - self._zero_point, self._scheme.highest - self._zero_point)
        inside = None if gain is None else steps.eq_(clipped)
        return clipped.mul_(scale), inside

    def _per_scale(self, values: torch.Tensor) -> torch.Tensor:
        return values.sum_to_size(self._scale.shape)

    def _sets(self, weights: torch.Tensor) -> torch.Tensor:
        """As [group, output channel, set, weight], where a set shares a scale."""
        matrix = self._layout.to_matrix(weights) if self._reordered else weights.reshape(self._layout.matrix_shape)
        if (size := self._scheme.group_size) is None:
            return matrix.unsqueeze(2)
        return F.pad(matrix, (0, -matrix.shape[-1] % size)).unflatten(-1, (-1, size))

    def _restored(self, sets: torch.Tensor) -> torch.Tensor:
        matrix = sets.flatten(2)[..., : self._layout.matrix_shape[-1]]
        return self._layout.from_matrix(matrix) if self._reordered else matrix.reshape(self._layout.shape)


class _Weights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Any, fake: FakeWeights, learner: Learner | None) -> Any:
        ctx.fake, ctx.learner = None if fake.inside is None else fake, learner
        return fake.values.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return ctx.fake.backward(gradient, ctx.learner) if ctx.fake else gradient, None, None


def _pair_sums(weights: torch.Tensor, layout: Layout) -> torch.Tensor | None:
    groups, outputs, width = layout.matrix_shape
    if width < 2:
        return None
    if layout.order == "conv" and layout.shape[1] % 2 == 0:
        return (weights[:, 0::2].float() + weights[:, 1::2]).reshape(groups, outputs, 1, -1)
    matrix = layout.to_matrix(weights).float()
    return (matrix[..., : width - 1 : 2] + matrix[..., 1::2]).unsqueeze(2)


def _grid(sets: torch.Tensor, scheme: Scheme, pair_sums: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    axes = tuple(range(4)) if scheme.granularity == "tensor" else (3,)
    low, high = sets.amin(axes, keepdim=True).clamp_(max=0), sets.amax(axes, keepdim=True).clamp_(min=0)
    if pair_sums is not None:
        reach = pair_sums.abs_().amax(axes, keepdim=True) * (scheme.highest / PAIR_LIMIT)
        low, high = torch.minimum(low, -reach), torch.maximum(high, reach)
    if scheme.symmetric:
        middle = 0 if scheme.signed else 2 ** (scheme.bits - 1)
        scale = torch.maximum(high / (scheme.highest - middle), low / (scheme.lowest - middle))
        return scale.clamp_(min=SMALLEST_SCALE), torch.full_like(scale, middle)
    scale = ((high - low) / (scheme.highest - scheme.lowest)).clamp_(min=SMALLEST_SCALE)
    return scale, (scheme.lowest - low / scale).round_()
