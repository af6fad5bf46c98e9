"""Checks, before anything is quantized, that a difference from the original's outputs can be put down to quantizing."""

from __future__ import annotations

import math
from dataclasses import dataclass

from featherweight.engine.core.recipe import Recipe
from featherweight.engine.data.metrics import fidelity_db
from featherweight.engine.tuning.workbench import Workbench

_SAME_DB, _BATCHES = 40, 4


@dataclass(frozen=True)
class Doubt:
    message: str
    is_hopeless: bool = False
    """Whether not even the original would be within budget."""


def doubt_about_outputs(bench: Workbench) -> Doubt | None:
    batches = bench.samples.probe[:_BATCHES]
    # In one session, since each new one draws the same random numbers.
    twice = bench.prober.outputs(bench.original, [*batches, *batches])
    first, second = twice[: len(batches)], twice[len(batches) :]
    if (sqnr := fidelity_db(first, second)) < _SAME_DB:
        return _random(bench, sqnr)
    if (sqnr := fidelity_db(first, bench.prober.outputs(bench.in_float(Recipe()).artifact, batches))) < _SAME_DB:
        return Doubt(
            f"Before any quantization, the model's outputs differ from the original's ({sqnr:.0f} dB). "
            "The model may depend on its old opset, on float16 rounding or on the seed of a random operator."
        )
    return None


def _random(bench: Workbench, sqnr: float) -> Doubt:
    how = f"agree to only {sqnr:.0f} dB" if math.isfinite(sqnr) else "do not even give outputs of one shape"
    found = f"The model's outputs are random: two runs of the original on the same input {how}."
    if bench.baseline.metric != "sqnr" or sqnr >= bench.baseline.limit:
        return Doubt(f"{found} Every score includes that noise.")
    return Doubt(
        f"{found} So no model can be shown to keep {bench.baseline.description}. If an input sets the amount of noise, "
        "make it zero in the data. Otherwise export the noise as an input, or judge by --metric module:function.",
        is_hopeless=True,
    )
