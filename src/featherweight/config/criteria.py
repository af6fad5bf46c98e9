"""How much accuracy tuning may give up, and how long it may go on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Config, Setting

_STRATEGIES = "auto basic conservative mse mse_v2 hawq_v2 bayesian random exhaustive tpe sigopt"
_objectives = checks.list_of(checks.one_of("performance", "accuracy", "modelsize", "footprint"))
_weighted_objectives = checks.dict_of(
    {
        "objective": _objectives,
        "weight": checks.list_of(checks.number(0)),
        "higher_is_better": checks.list_of(checks.flag),
    }
)


def _objective(name: str, value: Any) -> list[str] | dict[str, Any]:
    if not isinstance(value, Mapping):
        return _objectives(name, value)
    columns = _weighted_objectives(name, value)
    if "objective" not in columns or len(set(map(len, columns.values()))) > 1:
        raise checks.expected(name, "a dict with 'objective', whose lists are equally long", value)
    return columns


class TuningCriterion(Config):
    """`timeout` is in seconds. With 0, tuning seeks the goal alone; otherwise also the best `objective`."""

    strategy = Setting(checks.one_of(*_STRATEGIES.split()))
    strategy_kwargs = Setting(checks.optional(checks.mapping))
    timeout = Setting(checks.number(0))
    max_trials = Setting(checks.whole(1))
    objective = Setting(_objective)

    def __init__(
        self,
        strategy: str = "basic",
        strategy_kwargs: Mapping[str, Any] | None = None,
        timeout: float = 0,
        max_trials: int = 100,
        objective: str | Sequence[str] | Mapping[str, Any] = "performance",
    ) -> None:
        self.strategy = strategy
        self.strategy_kwargs = strategy_kwargs
        self.timeout = timeout
        self.max_trials = max_trials
        self.objective = objective

    @property
    def objective_names(self) -> list[str]:
        """Weightiest first."""
        if not isinstance(objective := self.objective, dict):
            return objective
        weights = dict(zip(objective["objective"], objective.get("weight", ()), strict=False))
        return sorted(objective["objective"], key=lambda name: -weights.get(name, 0))


class AccuracyCriterion(Config):
    """`tolerable_loss` is a fraction of the float model's score if "relative", and in its units if "absolute"."""

    higher_is_better = Setting(checks.flag)
    criterion = Setting(checks.one_of("relative", "absolute"))
    tolerable_loss = Setting(checks.number(0))

    def __init__(
        self, higher_is_better: bool = True, criterion: str = "relative", tolerable_loss: float = 0.01
    ) -> None:
        self.higher_is_better = higher_is_better
        self.criterion = criterion
        self.tolerable_loss = tolerable_loss

    @property
    def relative(self) -> float | None:
        return self.tolerable_loss if self.criterion == "relative" else None

    @relative.setter
    def relative(self, loss: float) -> None:
        self.tolerable_loss, self.criterion = loss, "relative"

    @property
    def absolute(self) -> float | None:
        return self.tolerable_loss if self.criterion == "absolute" else None

    @absolute.setter
    def absolute(self, loss: float) -> None:
        self.tolerable_loss, self.criterion = loss, "absolute"
