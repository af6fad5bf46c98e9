"""Linear maps from a student's features to the size of a teacher's, with optimizers of their own."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F

from featherweight.engine.core.errors import InputError

_DEFAULT_RATE = 0.0001
# As a share of the features' mean variance. One batch is little evidence.
_RIDGE = 0.1


class Projections:
    """`optimizer` is one name with its settings, as in `DistillationConfig`."""

    def __init__(self, optimizer: Mapping[str, Mapping[str, Any]]) -> None:
        self._recipe = optimizer
        make_optimizer(optimizer, [torch.zeros(1, requires_grad=True)])  # so that bad settings fail before training
        self.clear()

    def clear(self) -> None:
        self._maps: dict[str, _Projection] = {}
        self._scale: Any = 0.0

    def apply(self, key: str, student: torch.Tensor, teacher: torch.Tensor, names: str) -> torch.Tensor:
        """The student's feature in the teacher's shape. `names` describes the two for an error."""
        if student.shape == teacher.shape:
            return student
        shapes = f"The outputs of {names} do not fit: {list(student.shape)} against {list(teacher.shape)}."
        axes = [axis for axis, (a, b) in enumerate(zip(student.shape, teacher.shape, strict=False)) if a != b]
        if student.dim() != teacher.dim() or len(axes) != 1:
            raise InputError(
                f"{shapes} A projection bridges one axis only. Map other layers, or give a side a function that "
                'pools or reshapes its output: ("layer", function).'
            )
        axis = axes[0]
        student, teacher = student.movedim(axis, -1), teacher.movedim(axis, -1)
        if (projection := self._maps.get(key)) is None:
            projection = _Projection(axis, _fitted(student.detach(), teacher), self._recipe)
            # Neither a validation batch nor one that overflowed may set the start.
            if torch.is_grad_enabled() and all(x.isfinite().all() for x in projection.parameters):
                self._maps[key] = projection
        weight = projection.parameters[0]
        if (projection.axis, *weight.shape) != (axis, teacher.shape[-1], student.shape[-1]):
            raise InputError(
                f"{shapes} Their projection maps {weight.shape[1]} to {weight.shape[0]} on axis {projection.axis}. "
                "The sizes that differ must be the same in every batch, and as in any checkpoint that was loaded."
            )
        if (weight.device, weight.dtype) != (student.device, student.dtype):
            projection = self._maps[key] = _Projection.restored(projection.state(), self._recipe, student)
        return F.linear(student, *projection.parameters).movedim(-1, axis)

    def watch(self, loss: torch.Tensor) -> None:
        """The gradient that reaches the loss is what the loop multiplied it by: a loss scale, or 1 / batches."""
        if self._maps and loss.requires_grad:
            loss.register_hook(self._add_scale)

    def step(self) -> None:
        """On the mean gradient of the batches since the last step."""
        scale, self._scale = float(self._scale), 0.0
        for projection in self._maps.values() if scale else ():
            gradients = [x.grad.div_(scale) for x in projection.parameters if x.grad is not None]
            if all(gradient.isfinite().all() for gradient in gradients):
                projection.optimizer.step()
            projection.optimizer.zero_grad()

    def state(self) -> dict[str, Any]:
        return {"scale": float(self._scale), "maps": {key: x.state() for key, x in self._maps.items()}}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._maps = {key: _Projection.restored(x, self._recipe) for key, x in state["maps"].items()}
        self._scale = state["scale"]

    def _add_scale(self, gradient: torch.Tensor) -> None:
        self._scale = self._scale + gradient.detach()


class _Projection:
    def __init__(self, axis: int, values: list[torch.Tensor], recipe: Mapping[str, Mapping[str, Any]]) -> None:
        self.axis, self.parameters = axis, [x.detach().clone().requires_grad_() for x in values]
        self.optimizer = make_optimizer(recipe, self.parameters)

    def state(self) -> dict[str, Any]:
        state = {
            "axis": self.axis,
            "parameters": [x.detach() for x in self.parameters],
            "gradients": [x.grad for x in self.parameters],
            "optimizer": type(self.optimizer).__name__,
            "moments": self.optimizer.state_dict()["state"],
        }
        return copy.deepcopy(state)

    @classmethod
    def restored(
        cls, state: Mapping[str, Any], recipe: Mapping[str, Mapping[str, Any]], like: torch.Tensor | None = None
    ) -> _Projection:
        """The config's settings hold, and another kind of optimizer starts afresh."""
        with torch.inference_mode(False):
            projection = cls(state["axis"], [x if like is None else x.to(like) for x in state["parameters"]], recipe)
            for parameter, gradient in zip(projection.parameters, state["gradients"], strict=True):
                parameter.grad = None if gradient is None else gradient.to(parameter, copy=True)
            if state["optimizer"] in recipe:
                moments = {"state": copy.deepcopy(state["moments"])}
                projection.optimizer.load_state_dict(projection.optimizer.state_dict() | moments)
        return projection


def _fitted(student: torch.Tensor, teacher: torch.Tensor) -> list[torch.Tensor]:
    """A weight and a bias by ridge regression, since a small learning rate would never repair a random start.

    Directions that the batch does not span keep a random map, so that every student channel gets a gradient.
    """
    inputs, targets = (x.reshape(-1, x.shape[-1]) for x in (student, teacher))
    width, generator = inputs.shape[1], torch.Generator().manual_seed(0)  # the loop's random numbers stay its own
    weight = torch.randn(width, targets.shape[1], generator=generator, device="cpu").to(inputs) / (3 * width) ** 0.5
    centred = inputs - inputs.mean(0)
    gram = centred.T @ centred
    if (ridge := _RIDGE * gram.diagonal().mean()) > 0:
        gram.diagonal().add_(ridge)
        weight += torch.linalg.solve_ex(gram, centred.T @ (targets - targets.mean(0) - centred @ weight)).result
    return [weight.T.contiguous(), targets.mean(0) - inputs.mean(0) @ weight]


def make_optimizer(recipe: Mapping[str, Mapping[str, Any]], parameters: list[torch.Tensor]) -> torch.optim.Optimizer:
    ((name, given),) = recipe.items()
    settings = dict(given)
    settings["lr"] = settings.pop("learning_rate", _DEFAULT_RATE)
    if name != "SGD":
        settings["betas"] = float(settings.pop("beta_1", 0.9)), float(settings.pop("beta_2", 0.999))
        settings["eps"] = settings.pop("epsilon", 1e-8)
    try:
        return getattr(torch.optim, name)(parameters, **settings)
    except ValueError as error:
        raise InputError(f"The optimizer {dict(recipe)} cannot be built: {error}.") from error
