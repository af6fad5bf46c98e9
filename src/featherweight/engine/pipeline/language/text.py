"""Cuts the user's text into windows to calibrate on, and others to score on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from featherweight.engine.backends.huggingface.language.opening import CausalModel
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.corpus import as_windows
from featherweight.engine.pipeline.language import memory
from featherweight.engine.report.formatting import size

CONTEXT, CALIBRATION_TOKENS = 1024, 16_384
_HELD_OUT_TOKENS, _MOST_SCORED_TOKENS = 16_384, 65_536
_SHORTEST_CONTEXT, _FEWEST_WINDOWS = 16, 2


@dataclass
class Text:
    calibration: np.ndarray
    scored: np.ndarray
    notes: list[str] = field(default_factory=list)

    @property
    def context(self) -> int:
        return self.scored.shape[1]


def open_text(
    model: CausalModel, read: Callable[[object], np.ndarray], data: object, eval_data: object, context: int | None
) -> Text:
    context = _context(context, model.context)

    def windows(source: object, option: str, fewest: int) -> np.ndarray:
        tokens = read(source)
        if len(found := as_windows(tokens, context, model.vocabulary.start)) < fewest:
            raise InputError(
                f"Too little text: {option} has {len(tokens):,} tokens, and {fewest} windows of {context:,} are the "
                f"least. About {CALIBRATION_TOKENS + _HELD_OUT_TOKENS:,} work best. Add text, or lower --context."
            )
        if tokens.max() >= model.dimensions.vocabulary:
            raise InputError(
                f"The tokenizer gives the id {tokens.max()}, but the model knows {model.dimensions.vocabulary} tokens. "
                "Save the model's own tokenizer beside it."
            )
        return found

    def count(tokens: int) -> int:
        return max(tokens // context, _FEWEST_WINDOWS)

    notes = []
    if eval_data is None:
        found = windows(data, "--data", 2 * _FEWEST_WINDOWS)
        scored, rest = np.split(found, [min(count(_HELD_OUT_TOKENS), len(found) // 2)])
    else:
        rest, found = windows(data, "--data", _FEWEST_WINDOWS), windows(eval_data, "--eval-data", _FEWEST_WINDOWS)
        if len(scored := found[: count(_MOST_SCORED_TOKENS)]) < len(found):
            notes.append(f"Scored on {len(scored):,} of the {len(found):,} windows of --eval-data, drawn at random.")
    wanted, free = min(count(CALIBRATION_TOKENS), len(rest)), memory.free_bytes()
    calibration = rest[: memory.windows_that_fit(model.dimensions, context, wanted, free)]
    if len(calibration) < wanted:
        notes.append(f"Calibrated on {len(calibration)} windows and not {wanted}, since only {size(free)} was free.")
    elif calibration.size < CALIBRATION_TOKENS // 2:
        notes.append(f"Only {calibration.size:,} tokens were left to calibrate on. {CALIBRATION_TOKENS:,} lose less.")
    return Text(calibration, scored, notes)


def _context(given: int | None, longest: int | None) -> int:
    if given is None:
        return min(CONTEXT, longest or CONTEXT)
    if not isinstance(given, int) or given < _SHORTEST_CONTEXT:
        raise InputError(f"Expected a --context of {_SHORTEST_CONTEXT} tokens or more, found {given!r}.")
    if longest and given > longest:
        raise InputError(f"--context is {given:,}, but the model reads at most {longest:,} tokens. Lower it.")
    return given
