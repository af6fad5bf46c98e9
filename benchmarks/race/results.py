"""What a race found on one workload. The tables are made from this alone."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.race.cache import write_json

ONNXRUNTIME, OPENVINO = "onnxruntime", "openvino"


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Score:
    """On the first `rows` rows of the test split, beside the original on the same rows."""

    rows: int
    correct: int
    broken: int = 0
    """Rows that only the original gets right."""
    mended: int = 0
    """Rows that only the original gets wrong."""

    @property
    def accuracy(self) -> float:
        return 100 * self.correct / self.rows

    @property
    def loss(self) -> float:
        """In points."""
        return 100 * (self.broken - self.mended) / self.rows


@dataclass
class Entry:
    """One file in one runtime. The stages fill it in."""

    label: str
    runtime: str = ONNXRUNTIME
    path: str | None = None
    cost: Cost | None = None
    error: str | None = None
    note: str | None = None
    score: Score | None = None
    speedup: float | None = None
    rounds: int = 0
    megabytes: float | None = None
    kernels: list[int] | None = None
    """Integer, then float."""

    @property
    def file(self) -> Path:
        assert self.path is not None, f"{self.label} was not built"
        return Path(self.path)


@dataclass
class Result:
    workload: str
    test_rows: int
    original: Entry
    peers: list[Entry]
    ours: Entry | None = None
    tune: list[float] | None = None
    """The original's accuracy on the tune split and ours, in percent, as featherweight reported them."""
    machine: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return [self.original, *([self.ours] if self.ours else []), *self.peers]

    def save(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> Result:
        data = json.loads(path.read_text())
        data["original"] = entry_from(data["original"])
        data["ours"] = data["ours"] and entry_from(data["ours"])
        data["peers"] = [entry_from(peer) for peer in data["peers"]]
        return cls(**data)


def entry_from(data: dict[str, Any]) -> Entry:
    cost, score = data["cost"], data["score"]
    return replace(Entry(**data), cost=cost and Cost(**cost), score=score and Score(**score))
