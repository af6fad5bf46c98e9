"""How much of the original's score the user will give up."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.metrics import Metric, MetricFunction, find_metric
from featherweight.engine.data.metrics.catalog import metric_name
from featherweight.engine.tuning.verdict import Baseline

DEFAULT_DROP = 0.01
DEFAULT_FLOORS = {"sqnr": 20.0, "cosine": 0.99}


@dataclass(frozen=True)
class Budget:
    """Checks nothing, so that a door can state its own tolerance; `parse_budget` checks a user's options."""

    metric: str | MetricFunction = "score"
    max_drop: float = DEFAULT_DROP
    relative: bool = True
    """Whether `max_drop` is a fraction of the original's score, rather than in the metric's units."""
    min_score: float | None = None
    """The worst score allowed, whichever the direction. If set, it replaces `max_drop`."""
    higher_is_better: bool = True
    guessed: bool = False
    """A default that rests on what kind of model this is. The judge confirms it from the outputs."""
    is_default: bool = field(default=False, compare=False)
    """Whether the user named no metric, so that the judge may take one that suits the model better."""

    @property
    def name(self) -> str:
        return metric_name(self.metric)

    @property
    def description(self) -> str:
        if self.min_score is not None:
            unit = " dB" if self.metric == "sqnr" else ""
            return f"{self.name} of {self.min_score:g}{unit} or {'more' if self.higher_is_better else 'less'}"
        drop = f"{100 * self.max_drop:g}%" if self.relative else f"{self.max_drop:g}"
        if self.metric in ("agreement", "rank_agreement"):
            return f"{self.name} with the original of {self.limit(1.0):g} or more"
        return f"{self.name} within {drop} of the original's"

    def limit(self, original_score: float) -> float:
        """The worst score that is within budget."""
        if self.min_score is not None:
            return self.min_score
        drop = self.max_drop * abs(original_score) if self.relative else self.max_drop
        return original_score - drop if self.higher_is_better else original_score + drop

    def allows(self, score: float, original_score: float) -> bool:
        limit = self.limit(original_score)
        # In floating point 0.8 - 0.1 is more than 0.7, and a score of exactly the limit must pass.
        if math.isclose(score, limit, rel_tol=1e-12):
            return True
        return score > limit if self.higher_is_better else score < limit

    def baseline(self, score: float, rows: int) -> Baseline:
        """For an original with that score. Refuses a budget that not even the original meets."""
        if self.min_score is not None and not self.allows(score, score):
            raise InputError(
                f"Expected {self.description}, but the original itself scores {score:.4g}. "
                "Choose a --min-score that it meets, or use --max-drop."
            )
        return Baseline(self.name, self.higher_is_better, score, self.limit(score), self.description, rows)


def parse_budget(
    metric: str | MetricFunction | None, max_drop: str | float | None, min_score: float | None, *, labelled: bool
) -> Budget:
    """The budget for a user's options, or an `InputError` that names the fix. Runs no model."""
    if max_drop is not None and min_score is not None:
        raise InputError("Expected either --max-drop or --min-score, found both. Keep one.")
    default = "accuracy" if labelled else "sqnr" if max_drop is None else "agreement"
    found = find_metric(default if metric is None else metric)
    if found.needs_labels and not labelled:
        raise InputError(
            f"Expected labels for the metric {found.name}, found none in the data. Add them (an array named label, "
            "--label-column, or a folder per class), or use --metric agreement or --metric sqnr."
        )
    chosen = metric if callable(metric) else found.name
    higher, is_default = found.higher_is_better, metric is None
    if min_score is not None:
        floor = _checked_floor(found, min_score)
        if metric is None and not labelled and floor <= 1:
            raise InputError(
                f"Without labels --min-score is SQNR in dB, where {floor:g} would accept a ruined model. "
                "Expected a value such as 20, or name the metric: --metric agreement, cosine or sqnr."
            )
        return Budget(chosen, min_score=floor, higher_is_better=higher, is_default=is_default and labelled)
    if max_drop is None:
        floor_or_none = None if found.function else DEFAULT_FLOORS.get(found.name)
        return Budget(
            chosen, min_score=floor_or_none, higher_is_better=higher, guessed=chosen == "mse", is_default=is_default
        )
    drop, relative = _checked_drop(found, max_drop)
    if chosen == "sqnr":
        raise InputError(
            "--max-drop means nothing for sqnr, since the original has no noise against itself. "
            "Use --min-score in dB, such as --min-score 20."
        )
    if chosen == "mse" and relative and not labelled:
        raise relative_mse_error("the data has no labels")
    return Budget(
        chosen, drop, relative, higher_is_better=higher, guessed=is_default and not labelled, is_default=is_default
    )


def relative_mse_error(reason: str) -> InputError:
    return InputError(
        f"A percentage means nothing for mse here: {reason}, so it is measured against the original, whose own error "
        "is 0. Give the largest error allowed, such as --min-score 0.001, or use --metric sqnr."
    )


def _number(text: str | float) -> float:
    try:
        return float(text)
    except (TypeError, ValueError):
        return math.nan


def _checked_floor(metric: Metric, min_score: float) -> float:
    floor = _number(min_score)
    if not math.isfinite(floor):
        raise InputError(f"Expected a finite number for --min-score, found {min_score!r}.")
    low, high = metric.span
    if not low <= floor <= high:
        span = f"of at most {high:g}" if low == -math.inf else f"from {low:g} to {high:g}"
        span = f"of at least {low:g}" if high == math.inf else span
        fix = f" For {floor:g}%, write --min-score {floor / 100:g}." if high == 1 and 1 < floor <= 100 else ""
        raise InputError(f"Expected a --min-score {span} for {metric.name}, found {floor:g}.{fix}")
    return floor


def _checked_drop(metric: Metric, max_drop: str | float) -> tuple[float, bool]:
    text = str(max_drop).strip()
    relative = text.endswith("%")
    amount = _number(text.removesuffix("%"))
    if not 0 <= amount < math.inf:
        raise InputError(f"Expected a --max-drop of 0 or more, such as 1% or 0.01, found {max_drop!r}.")
    if metric.span[1] == 1 and relative and amount >= 100:
        raise InputError(f"Expected a --max-drop below 100% for {metric.name}, found {text}, which allows any model.")
    if metric.span[1] == 1 and not relative and amount >= 1:
        raise InputError(
            f"Expected a --max-drop below 1, since {metric.name} is at most 1, found {amount:g}. Write {amount:g}% for "
            f"a share of the original's score, or {amount / 100:g} for {amount:g} point{'s' * (amount != 1)}."
        )
    return (amount / 100 if relative else amount), relative
