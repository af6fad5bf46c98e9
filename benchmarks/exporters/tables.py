"""The standings as Markdown."""

from __future__ import annotations

import math
from collections.abc import Sequence

from benchmarks.exporters import rules
from benchmarks.exporters.catalog import MODELS
from benchmarks.exporters.rules import Runner, Standing
from benchmarks.race.tables import NONE, brief, table, times

HEADLINE = ("Model", "Exporter", "featherweight", "Best peer", "Its result", "Ratio")
RECIPES = ("Recipe", "Speed-up", "Rounds", "SQNR", "Build, s", "Note")


def headline(standings: Sequence[Standing]) -> str:
    return table(HEADLINE, map(_headline, standings))


def verdict(standings: Sequence[Standing]) -> str:
    goal = (
        f"each model is within {rules.BUDGET_DB} dB and at least {rules.TIE}× as fast as the best peer that is, or "
        f"unchanged with a reason; at least {rules.FAST_MODELS} are {rules.FAST}× as fast as float"
    )
    if faults := rules.faults(standings):
        return "\n- ".join([f"Missed: {goal}.", *faults])
    return f"Met on {len(standings)} models: {goal} ({sum(standing.fast for standing in standings)} are)."


def recipes(standing: Standing) -> str:
    runners = [standing.ours, *standing.peers] if standing.ours else standing.peers
    return f"### {MODELS[standing.name].label}\n\n{table(RECIPES, map(_recipe, runners))}"


def _headline(standing: Standing) -> list[str]:
    model, best, ours = MODELS[standing.name], standing.best_peer, standing.ours
    if standing.reason is not None:
        result = "Unchanged: " + " ".join(standing.reason.split()).replace("|", r"\|")
    else:
        result = _result(ours) if ours else "not run"
    nobody = "None can count: float differs from itself" if standing.random else "None within budget beats float"
    peer = [best.entry.label, _result(best)] if best else [nobody, NONE]
    return [model.label, model.exporter, result, *peer, NONE if standing.ratio is None else f"{standing.ratio:.2f}"]


def _result(runner: Runner) -> str:
    if runner.entry.error:
        return f"failed: {brief(runner.entry.error)}"
    return f"{times(runner.speedup)}, {_decibels(runner.decibels)}"


def _recipe(runner: Runner) -> list[str]:
    entry = runner.entry
    return [
        entry.label,
        times(entry.speedup),
        str(entry.rounds or NONE),
        _decibels(runner.decibels),
        f"{entry.cost.seconds:.0f}" if entry.cost else NONE,
        "; ".join(filter(None, [entry.error and f"failed: {brief(entry.error)}", entry.note])),
    ]


def _decibels(value: float | None) -> str:
    if value is None:
        return NONE
    if math.isinf(value):
        return "exact" if value > 0 else "another shape, or NaN"
    return f"{value:.1f} dB".replace("-", "−")
