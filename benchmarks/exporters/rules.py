"""What was found on one model, and how it is judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.race.results import Entry

BUDGET_DB = 20
TIE = 0.97
FAST = 1.2
FAST_MODELS = 3


@dataclass
class Runner:
    entry: Entry
    decibels: float | None = None
    """On the test split. None if it was not built or does not run."""

    @property
    def within_budget(self) -> bool:
        return self.decibels is not None and self.decibels >= BUDGET_DB

    @property
    def speedup(self) -> float:
        return self.entry.speedup or 0


@dataclass
class Standing:
    name: str
    peers: list[Runner]
    ours: Runner | None = None
    reason: str | None = None
    """The report's notes, if featherweight gave the original back."""
    random: bool = False
    """Whether the original answers differently each time."""

    @property
    def best_peer(self) -> Runner | None:
        """None if no peer within budget beats the float model, which then is the one to match."""
        counted = [peer for peer in self.peers if peer.within_budget and peer.speedup > 1]
        return max(counted, key=lambda peer: peer.speedup, default=None)

    @property
    def ratio(self) -> float | None:
        if self.ours is None or self.ours.entry.error:
            return None
        return (self.ours.speedup if self.reason is None else 1) / (self.best_peer.speedup if self.best_peer else 1)

    @property
    def fast(self) -> bool:
        return self.reason is None and self.ours is not None and self.ours.within_budget and self.ours.speedup >= FAST

    @property
    def fault(self) -> str | None:
        if self.ours is None or self.ratio is None:
            return "failed" if self.ours else "was not run"
        if self.reason is not None:
            if self.random and "random" not in self.reason.lower():
                return "is random, and the report does not say so"
            return None if self.reason else "is unchanged without a reason"
        if not self.ours.within_budget:
            return "is over budget on `test`"
        return None if self.ratio >= TIE else f"is at {self.ratio:.3f} of the best peer"


def faults(standings: Sequence[Standing]) -> list[str]:
    found = [f"{standing.name} {standing.fault}" for standing in standings if standing.fault]
    if (fast := sum(standing.fast for standing in standings)) < FAST_MODELS:
        found.append(f"{fast} of the {FAST_MODELS} models needed reach {FAST}×")
    return found
