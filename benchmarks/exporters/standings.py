"""Fills in one model's standing, from the judge or from what it answered before."""

from __future__ import annotations

import logging

from benchmarks.exporters.judge import Judge
from benchmarks.exporters.rules import Runner, Standing
from benchmarks.race import ours
from benchmarks.race.cache import model_digest, read_json, write_json
from benchmarks.race.peers import Peers
from benchmarks.race.results import ONNXRUNTIME

log = logging.getLogger(__name__)


def scored(judge: Judge, peers: Peers) -> Standing:
    """With rough speed-ups."""
    workload = judge.workload
    runners = [Runner(entry) for entry in peers.entries() if entry.runtime == ONNXRUNTIME]
    standing = Standing(workload.name, runners, random=judge.random)
    entry, report = ours.last_report(workload)
    standing.ours = entry and Runner(entry)
    if entry and report and not report["compressed"] and model_digest(entry.file) == model_digest(workload.model):
        standing.reason = " ".join(report["notes"])
    for runner in _changed(standing):
        _score(judge, runner)
    return standing


def time(judge: Judge, standing: Standing, seconds: float | None) -> bool:
    """Times together the files that the verdict needs, or without `seconds` recalls that. False if it cannot."""
    rivals = [x for x in _changed(standing) if x is standing.ours or x.within_budget]
    if not rivals:
        return True
    files = [runner.entry.file for runner in rivals]
    record = judge.record("timings", files)
    if seconds:
        log.info("%s: timing %d files", standing.name, len(files))
        write_json(record, judge.speedups(files, seconds))
    if not record.exists():
        return False
    speedups, rounds = read_json(record)
    for runner, speedup in zip(rivals, speedups, strict=True):
        runner.entry.speedup, runner.entry.rounds = speedup, rounds
    return True


def _changed(standing: Standing) -> list[Runner]:
    mine = [standing.ours] if standing.ours and standing.reason is None else []
    return [runner for runner in (*mine, *standing.peers) if not runner.entry.error]


def _score(judge: Judge, runner: Runner) -> None:
    entry = runner.entry
    record = judge.record("scores", [entry.file])
    if not record.exists():
        log.info("%s: scoring %s", judge.workload.name, entry.label)
        try:
            answer = judge.decibels(entry.file), judge.speedups([entry.file], seconds=0)
        except Exception as error:
            entry.error = f"does not run: {error}"
            return
        write_json(record, answer)
    runner.decibels, ((entry.speedup,), entry.rounds) = read_json(record)
