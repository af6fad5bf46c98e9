"""Scores each file only as far as the verdict needs."""

from __future__ import annotations

import logging
from collections.abc import Callable

from benchmarks.race import rules
from benchmarks.race.judge import Judge
from benchmarks.race.results import Entry, Result, Score

log = logging.getLogger(__name__)


def screen(judge: Judge, result: Result, full: bool) -> None:
    """The original and ours on every row; the peers on the first few, unless `full`."""
    log.info("%s: scoring", result.workload)
    for entry in result.entries:
        in_full = full or entry is result.original or entry is result.ours
        if entry.error:
            continue
        try:
            judge.weigh(entry)
            _score(judge, entry, _never if in_full else _at_once)
        except Exception as error:
            if entry is result.original:
                raise
            entry.error = f"does not run: {error}"
            log.info("%s: %s %s", result.workload, entry.label, entry.error)


def settle(judge: Judge, result: Result) -> None:
    """Scores the peers, fastest first, until one proves to be the best."""
    for peer in rules.contenders(result.peers):
        _score(judge, peer, rules.ruled_out)
        if rules.qualifies(peer, result.test_rows):
            return


def _score(judge: Judge, entry: Entry, enough: Callable[[Score], bool]) -> None:
    before, entry.score = entry.score, judge.score(entry, enough)
    if entry.score != before:
        log.info("%s: %s loses %.1f on %d rows", judge.workload.name, entry.label, entry.score.loss, entry.score.rows)


def _never(_: Score) -> bool:
    return False


def _at_once(_: Score) -> bool:
    return True
