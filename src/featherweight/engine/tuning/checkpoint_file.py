"""`checkpoint.jsonl`: a header, and then one line for each thing that a search must not have to do again."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featherweight.engine.core.errors import InputError, require_version
from featherweight.engine.core.files import append_text, write_text
from featherweight.engine.core.json_text import parse_json
from featherweight.engine.core.plain import from_plain, to_plain
from featherweight.engine.tuning.journal import Judgement
from featherweight.engine.tuning.kept import Kept
from featherweight.engine.tuning.trial import Trial

CHECKPOINT_VERSION = 1
MALFORMED = ValueError, TypeError, LookupError, AttributeError


@dataclass(frozen=True)
class Ending:
    time_limit: float | None
    report: str
    """The hash of report.json."""


@dataclass(frozen=True)
class Line:
    seconds: float
    key: str | None = None
    value: Any = None
    trial: Trial | None = None
    judgement: Judgement | None = None
    kept: dict[str, Kept] | None = None
    """By the number of a trial, or by a name. It replaces what earlier lines listed."""
    ending: Ending | None = None


@dataclass
class CheckpointFile:
    path: Path
    identity: dict[str, Any]
    lines: list[Line] = field(default_factory=list)
    _written: int | None = None

    @property
    def is_current(self) -> bool:
        return self._written == len(self.lines)

    def flush(self) -> None:
        """One line is appended, since half a line is ignored. Several lines must come together, or not at all."""
        if self._written == len(self.lines) - 1:
            append_text(self.path, _text(self.lines[-1]))
        else:
            header = json.dumps({"version": CHECKPOINT_VERSION, "identity": self.identity}) + "\n"
            write_text(self.path, header + "".join(map(_text, self.lines)))
        self._written = len(self.lines)

    @classmethod
    def load(cls, path: Path) -> CheckpointFile | None:
        """As much as is whole, or None if that is nothing."""
        file = None
        try:
            first, *rest = path.read_bytes().splitlines()
            header = parse_json(first, str(path))
            require_version(f"The checkpoint {path}", header["version"], CHECKPOINT_VERSION)
            file = cls(path, dict(header["identity"]))
            for text in rest:
                file.lines.append(from_plain(Line, parse_json(text, str(path))))
        except InputError:
            raise
        except (OSError, *MALFORMED):
            pass
        return file


def _text(line: Line) -> str:
    return json.dumps({name: value for name, value in to_plain(line).items() if value is not None}) + "\n"
