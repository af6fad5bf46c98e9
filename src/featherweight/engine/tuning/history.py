"""The record of every trial, written as the search goes."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from featherweight.engine.tuning.trial import Trial

HISTORY_VERSION = 1


class History:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials: list[Trial] = []

    def add(self, trial: Trial) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # An earlier run's history stays until this one has something to say.
        with self.path.open("a" if self.trials else "w", encoding="utf-8") as file:
            file.write(_line(trial))
        self.trials.append(trial)

    @property
    def text(self) -> str:
        return "".join(map(_line, self.trials))


def _line(trial: Trial) -> str:
    fields: dict[str, Any] = {"version": HISTORY_VERSION} | asdict(trial)
    strict = {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in fields.items()}
    return json.dumps(strict) + "\n"
