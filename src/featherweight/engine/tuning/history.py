"""The record of every trial, written as the search goes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from featherweight.engine.core.files import append_text, write_text
from featherweight.engine.tuning.trial import Trial

HISTORY_VERSION = 1


class History:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials: list[Trial] = []
        self._written = 0

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        with suppress(OSError):  # it is written again with the result
            # An earlier run's history stays until this one has something to say.
            if self._written and self._written == len(self.trials) - 1:
                append_text(self.path, history_text([trial]))
            else:
                write_text(self.path, history_text(self.trials))
            self._written = len(self.trials)


def trial_fields(trial: Trial) -> dict[str, Any]:
    """For JSON, which has no infinities and no NaN."""
    return {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in asdict(trial).items()}


def history_text(trials: Iterable[Trial]) -> str:
    return "".join(json.dumps({"version": HISTORY_VERSION} | trial_fields(trial)) + "\n" for trial in trials)
