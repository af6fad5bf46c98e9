"""Policies that learn only from the scores of their own trials."""

from __future__ import annotations

from dataclasses import replace

from featherweight.engine.core.graph import Mode
from featherweight.engine.tuning.policies.attempts import Attempts

_KINDS_IN_TURN = "conv", "linear", "conv_transpose", "recurrent", "embedding"


def basic(attempts: Attempts) -> None:
    """Other ranges for each type, dynamic ranges, each layer alone in float, and then those that helped most."""
    attempts.step_back({})
    _other_ranges_by_type(attempts)
    dynamic: dict[str, Mode] = {name: "dynamic" for name in attempts.layers if "dynamic" in attempts.modes(name)}
    if attempts.done:
        return
    with_dynamic, without = attempts.step_back(dynamic), attempts.step_back({})
    kept = dynamic if attempts.margin(with_dynamic) > attempts.margin(without) else {}
    if attempts.bench.best:  # layers in float could only be slower and larger
        return
    margins = {}
    for name in reversed(attempts.layers):
        margins[name] = attempts.margin(attempts.step_back(kept | {name: "float"}))
        if attempts.done:
            return
    attempts.fall_back_in_turn(sorted(margins, key=lambda name: -margins[name]), kept)


def _other_ranges_by_type(attempts: Attempts) -> None:
    start, by_type = attempts.start, dict[str, list[str]]()
    for name, layer in attempts.layers.items():
        if start.mode(name) == "static" and start.layers[name].observer is None:
            by_type.setdefault(layer.op, []).append(name)
    for op, names in by_type.items():
        for observer in attempts.space.observers:
            if observer != start.observer and not attempts.done:
                changed = {name: replace(start.layers[name], observer=observer) for name in names}
                attempts.score(replace(start, layers=start.layers | changed), f"{observer} ranges for {op}")


def conservative(attempts: Attempts) -> None:
    """From float, quantizes one kind of layer after another, and keeps each kind that passes."""
    in_float: dict[str, Mode] = dict.fromkeys(attempts.layers, "float")
    for kind in _KINDS_IN_TURN:
        rest = {name: mode for name, mode in in_float.items() if attempts.layers[name].kind != kind}
        if rest != in_float and (candidate := attempts.step_back(rest)) and candidate.passed:
            in_float = rest
