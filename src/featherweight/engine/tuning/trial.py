"""One measured candidate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

Outcome = Literal["within_budget", "over_budget", "stopped_early", "probed", "failed"]


@dataclass(frozen=True)
class Trial:
    number: int
    """From 1."""
    description: str
    outcome: Outcome
    """A "probed" candidate was compared with the original on a few unlabelled rows, and never scored."""
    recipe: dict[str, Any]
    seconds: float
    bytes: int | None = None
    probe_db: float | None = None
    """SQNR against the original on the probe rows."""
    score: float | None = None
    interval: tuple[float, float] | None = None
    rows: int | None = None
    latency_ms: float | None = None
    speedup: float | None = None
    error: str | None = None
    expected: float | None = None
    """Of a candidate with cuts: the score to expect on new rows, which must be within budget too."""
