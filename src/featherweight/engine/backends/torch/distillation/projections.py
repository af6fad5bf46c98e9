"""Linear maps from a student's features to the size of a teacher's, with optimizers of their own."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from featherweight.engine.backends.torch.ranks.pool import Pool
from featherweight.engine.backends.torch.ranks.team import Team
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
        self._scale: Any = None
        self._pool, self._has_news = Pool(), False
        self.is_needed = False
        """Whether any features have differed in size. If none has on any rank, only the first step has a collective."""
        self._has_met = self._is_shared = False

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
        axis, self.is_needed = axes[0], True
        student, teacher = student.movedim(axis, -1), teacher.movedim(axis, -1)
        if (projection := self._maps.get(key)) is None:
            projection = _Projection(axis, _fitted(student.detach(), teacher), self._recipe)
            # Neither a validation batch nor one that overflowed may set the start.
            if torch.is_grad_enabled() and all(x.isfinite().all() for x in projection.parameters):
                self._maps[key], self._has_news = projection, True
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

    def step(self, team: Team | None, device: torch.device) -> None:
        """On the mean gradient of all ranks' batches since the last step."""
        if team and (self._is_shared or not self._has_met):
            self._add_up(team, device)
        scale, self._scale = self._scale, None
        if scale is None or (torch.as_tensor(scale).is_cpu and not scale):
            return
        for projection in self._maps.values():
            projection.step(scale)

    def state(self) -> dict[str, Any]:
        scale = 0.0 if self._scale is None else float(self._scale)
        return {"scale": scale, "maps": {key: x.state() for key, x in self._maps.items()}}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._maps = {key: _Projection.restored(x, self._recipe) for key, x in state["maps"].items()}
        self._scale, self._has_news = state["scale"] or None, True
        self.is_needed |= bool(self._maps)

    def _add_up(self, team: Team, device: torch.device) -> None:
        def parameters() -> list[torch.Tensor]:
            return [x for projection in self._maps.values() for x in projection.parameters]

        def pack() -> torch.Tensor:
            scale = torch.zeros(1, device=device) + (0 if self._scale is None else self._scale)
            gradients = (torch.zeros_like(x) if x.grad is None else x.grad for x in parameters())
            return torch.cat([scale, *(x.flatten().to(scale) for x in gradients)])

        total = self._pool.sum(team, pack, self._agree, has_news=self._has_news)
        self._scale, *gradients = total.split([1, *(x.numel() for x in parameters())])
        for parameter, gradient in zip(parameters(), gradients, strict=True):
            parameter.grad = gradient.view_as(parameter).to(parameter)

    def _agree(self, team: Team) -> None:
        """Each rank has fitted its maps to a batch of its own. The first that has a map gives it to the others."""
        own = tree_map_only(torch.Tensor, torch.Tensor.cpu, self.state()["maps"])
        found, maps = team.gather((self.is_needed, own)), {}
        for key, state in ((key, state) for _, states in found for key, state in states.items() if key not in maps):
            mine = self._maps[key].parameters if key in self._maps else None
            gradients = [x.grad for x in mine] if mine else [None, None]
            maps[key] = _Projection.restored(state | {"gradients": gradients}, self._recipe, mine[0] if mine else None)
        self._maps, self._has_news, self._has_met = maps, False, True
        self._is_shared = any(is_needed for is_needed, _ in found)

    def _add_scale(self, gradient: torch.Tensor) -> None:
        self._scale = gradient.detach() + (0 if self._scale is None else self._scale)


class _Projection:
    def __init__(self, axis: int, values: list[torch.Tensor], recipe: Mapping[str, Mapping[str, Any]]) -> None:
        self.axis, self.parameters = axis, [x.detach().clone().requires_grad_() for x in values]
        self.optimizer = make_optimizer(recipe, self.parameters)

    def step(self, scale: Any) -> None:
        """A gradient that is not finite is skipped. On a GPU, where looking would mean waiting, it counts as zero."""
        gradients = [
            x.grad.div_(scale.to(x) if torch.is_tensor(scale) else scale) for x in self.parameters if x.grad is not None
        ]
        if gradients:
            is_finite = torch.stack([gradient.isfinite().all() for gradient in gradients]).all()
            for gradient in () if is_finite.is_cpu else gradients:
                gradient.masked_fill_(~is_finite, 0)
            if not is_finite.is_cpu or is_finite:
                self.optimizer.step()
        self.optimizer.zero_grad()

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
