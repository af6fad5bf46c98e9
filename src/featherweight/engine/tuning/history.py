"""The record of every trial, written as the search goes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from featherweight.engine.core.graph import Graph
from featherweight.engine.core.roles import Artifact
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


class Journal:
    """Is told of each scored trial while its files exist. This one keeps nothing."""

    def begin(self, original: Artifact, score: float | None) -> None:
        pass

    def earlier(self, folder: Path) -> Iterator[tuple[Trial, Artifact]]:
        """The scored trials of the run that this one resumes, with their files put into the folder."""
        return iter(())

    def add(self, trial: Trial, artifact: Artifact, graph: Graph) -> None:
        pass


def trial_fields(trial: Trial) -> dict[str, Any]:
    """For JSON, which has no infinities and no NaN."""
    return {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in asdict(trial).items()}


def _line(trial: Trial) -> str:
    return json.dumps({"version": HISTORY_VERSION} | trial_fields(trial)) + "\n"
