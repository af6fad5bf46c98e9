"""Interleaved timings: a short one of every file, then a long one of those that matter."""

from __future__ import annotations

import logging
from typing import Any

from benchmarks.race import rules
from benchmarks.race.cache import read_json, write_json
from benchmarks.race.judge import Judge
from benchmarks.race.results import ONNXRUNTIME, Entry, Result

SHORT_ROUNDS = 3
LONG_ROUNDS = 51
log = logging.getLogger(__name__)


def measure(judge: Judge, result: Result, rounds: int) -> None:
    """Always afresh, so that every figure in a table comes from the same run."""
    entries = _running(result)
    log.info("%s: timing %d files for %d rounds", result.workload, len(entries), SHORT_ROUNDS)
    opened = [(entry, judge.open(entry)) for entry in entries]
    _time(judge, opened, SHORT_ROUNDS)
    opened = [
        (e, session) for e, session in opened if e is result.original or e is result.ours or rules.worth_long_timing(e)
    ]
    log.info("%s: timing %d files for %d rounds", result.workload, len(opened), rounds)
    _time(judge, opened, rounds)
    _keep(judge, "timings", entries)


def estimate(judge: Judge, result: Result) -> None:
    """The last timing of these very files, or else just enough to know in which order to score the peers."""
    rivals = [p for p in result.peers if p.runtime == ONNXRUNTIME and p.score and not rules.ruined(p.score)]
    entries = [result.original, *rivals]
    if _recall(judge, "timings", _running(result)) or _recall(judge, "estimates", entries):
        return
    _time(judge, [(entry, judge.open(entry)) for entry in entries], SHORT_ROUNDS)
    _keep(judge, "estimates", entries)


def _running(result: Result) -> list[Entry]:
    return [entry for entry in result.entries if not entry.error]


def _time(judge: Judge, opened: list[tuple[Entry, Any]], rounds: int) -> None:
    speedups = judge.speedups([session for _, session in opened], rounds)
    for (entry, _), speedup in zip(opened, speedups, strict=True):
        entry.speedup, entry.rounds = speedup, rounds


def _keep(judge: Judge, kind: str, entries: list[Entry]) -> None:
    write_json(judge.record(kind, entries), [(entry.speedup, entry.rounds) for entry in entries])


def _recall(judge: Judge, kind: str, entries: list[Entry]) -> bool:
    kept = read_json(judge.record(kind, entries))
    if kept:
        for entry, (speedup, rounds) in zip(entries, kept, strict=True):
            entry.speedup, entry.rounds = speedup, rounds
    return bool(kept)
