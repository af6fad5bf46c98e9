"""Tries each accuracy-saving method in turn, and keeps it if the model's outputs come closer to the original's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from featherweight.engine.core.observers import OBSERVERS
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.workbench import Candidate, Workbench

_DESCRIPTIONS: dict[tuple[str, Any], str] = {
    ("rescaling", "none"): "no rescaling",
    ("rescaling", "equalize"): "cross-layer equalization",
    ("rescaling", "smooth_folded"): "SmoothQuant where it folds away",
    ("rescaling", "smooth"): "SmoothQuant",
    ("rounding", "nearest"): "rounding to nearest",
    ("rounding", "feedback"): "error-compensating rounding",
    ("correct_bias", False): "no bias correction",
    ("correct_bias", True): "bias correction",
}
# Unfolded smoothing costs time, so it has to earn more.
_WORTHWHILE_DB, _WORTH_A_MUL_DB = 0.05, 1.0


def described(name: str, option: Any) -> str:
    """`name` is a field of `Recipe`."""
    return OBSERVERS[option].description if name == "observer" else _DESCRIPTIONS[name, option]


def choose_methods(bench: Workbench, space: Space, best: Candidate) -> Candidate:
    has_ranges = bench.remember("has ranges", bool, lambda: bool(best.plan.activations), best.recipe)
    options: list[tuple[str, Any]] = [
        *(("rescaling", option) for option in space.rescalings[1:]),
        *(("observer", option) for option in space.observers[1:] if has_ranges),
        *(("rounding", option) for option in space.roundings[1:]),
        *(("correct_bias", option) for option in space.bias_corrections[1:]),
    ]
    tried = [bench.substance(best.recipe)]
    for name, option in bench.progress.track(options, "Trying methods", len(options)):
        recipe = replace(best.recipe, **{name: option})
        if (substance := bench.substance(recipe)) in tried:
            continue
        tried.append(substance)
        candidate = bench.build(recipe, described(name, option))
        kept = bench.probe(candidate) > best.fidelity + (_WORTH_A_MUL_DB if option == "smooth" else _WORTHWHILE_DB)
        bench.record(candidate, "kept" if kept else "dropped")
        best = candidate if kept else best
        bench.discard_all_but(best)
    return best
