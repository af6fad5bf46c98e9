"""How a race is decided."""

from __future__ import annotations

import math
from collections.abc import Iterable

from benchmarks.race.results import ONNXRUNTIME, Entry, Result, Score

MAX_DROP = 0.01  # relative to the original's score
TEST_ALLOWANCE = 0.5  # points beyond the budget: about one standard error on a test split
PEER_LOSS = 2.0  # points: looser than our budget, so that noise cannot remove a rival
RUINED_LOSS = 10.0
STANDARD_ERRORS = 3
SLOW = 0.9
_ROUNDING = 1e-9


def within_budget(tune_original: float, tune_ours: float, test_original: float, test_ours: float) -> bool:
    """All in percent."""
    kept = 1 - MAX_DROP
    return (
        tune_ours >= tune_original * kept - _ROUNDING and test_ours >= test_original * kept - TEST_ALLOWANCE - _ROUNDING
    )


def memory_limit(model_megabytes: float) -> float:
    """In megabytes."""
    return 1000 + 5 * model_megabytes


def ruined(score: Score) -> bool:
    return score.loss > RUINED_LOSS


def ruled_out(score: Score) -> bool:
    """Whether the rows scored so far show that a peer will not end within `PEER_LOSS`."""
    variance = (score.broken + score.mended) / score.rows - (score.loss / 100) ** 2
    error = 100 * math.sqrt(max(variance, 0) / score.rows)
    return ruined(score) or score.loss - STANDARD_ERRORS * error > PEER_LOSS


def qualifies(peer: Entry, test_rows: int) -> bool:
    return peer.score is not None and peer.score.rows == test_rows and peer.score.loss <= PEER_LOSS + _ROUNDING


def contenders(peers: Iterable[Entry]) -> list[Entry]:
    """The peers that speed alone would allow to be best, fastest first. The float model beats any slower than it."""
    faster = [peer for peer in peers if peer.runtime == ONNXRUNTIME and not peer.error and (peer.speedup or 0) > 1]
    return sorted(faster, key=lambda peer: -(peer.speedup or 0))


def best_peer(result: Result) -> Entry:
    return next((peer for peer in contenders(result.peers) if qualifies(peer, result.test_rows)), result.original)


def worth_long_timing(peer: Entry) -> bool:
    return (peer.speedup or 0) >= SLOW and not (peer.score and ruined(peer.score))
