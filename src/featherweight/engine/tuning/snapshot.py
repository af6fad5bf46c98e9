"""The history in a workspace: JSON that lists runs and their scored trials, beside a folder of the trials' files."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from featherweight.engine.core.errors import InputError, require_version
from featherweight.engine.core.files import write_text
from featherweight.engine.core.json_text import parse_json
from featherweight.engine.core.store import TensorStore
from featherweight.engine.tuning.archive import Files
from featherweight.engine.tuning.trial import Trial

SNAPSHOT_VERSION = 1
SNAPSHOT, _TENSORS = "history.snapshot", "history.tensors"
_PICKLE = b"\x80"


@dataclass
class Entry:
    trial: dict[str, Any]
    """As in history.jsonl."""
    model: str
    """The hash of its main file."""
    scores: list[float | None]
    """What the evaluator returned, with None for a number that is not finite."""
    types: dict[str, str]
    """Each layer's operator."""
    files: Files
    searched: bool = True
    """If not, it was made without a plan, and its recipe only describes it."""

    def to_trial(self) -> Trial:
        return Trial(**self.trial)


@dataclass
class Run:
    release: str
    framework: str
    config: dict[str, Any]
    model: str
    """The hash of the float model's main file."""
    bytes: int
    scores: list[float | None]
    entries: list[Entry] = field(default_factory=list)
    chosen: int | None = None
    """The index of the entry that the run returned."""


@dataclass
class Snapshot:
    path: Path
    runs: list[Run] = field(default_factory=list)

    @property
    def store(self) -> TensorStore:
        return TensorStore(self.path.with_name(_TENSORS))

    @property
    def keys(self) -> set[str]:
        return {key for run in self.runs for entry in run.entries for keys in entry.files.values() for key in keys}

    def save(self) -> None:
        write_text(self.path, json.dumps({"version": SNAPSHOT_VERSION, "runs": list(map(asdict, self.runs))}))

    @classmethod
    def load(cls, place: str | os.PathLike[str]) -> Snapshot:
        """From a workspace, or the file in it."""
        path = Path(place).expanduser()
        path = path / SNAPSHOT if path.is_dir() else path
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read the history {path}: {error.strerror}. Pass the workspace of an earlier fit."
            ) from error
        if content.startswith(_PICKLE):
            raise InputError(f"{path} is a pickle, as Neural Compressor wrote them, and is not opened. Tune again.")
        try:
            data = parse_json(content, str(path))
            require_version(f"The history {path}", data["version"], SNAPSHOT_VERSION)
            listed = data["runs"]
            return cls(path, [Run(**run | {"entries": [Entry(**entry) for entry in run["entries"]]}) for run in listed])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"Expected the {SNAPSHOT} of an earlier fit, but {path} is not one: {error!r}.") from error
