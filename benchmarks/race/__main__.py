"""Runs the stages that were asked for, in order."""

from __future__ import annotations

import argparse
import logging
import os

from benchmarks.race import machine, ours, page, recipes, scoring, tables, timing
from benchmarks.race.child import NO_TELEMETRY
from benchmarks.race.judge import Judge, load_referee
from benchmarks.race.options import parse
from benchmarks.race.peers import Peers
from benchmarks.race.results import Result
from benchmarks.race.workload import Workload

RESULT = "result.json"


def race(workload: Workload, options: argparse.Namespace) -> None:
    if "peers" in options.stages:
        _peers(workload, options).build(options.jobs, options.retry_failed)
    if "ours" in options.stages:
        ours.compress(workload)
    if options.stages & {"scores", "timing"}:
        decide(workload, options).save(workload.work / RESULT)


def decide(workload: Workload, options: argparse.Namespace) -> Result:
    peers = _peers(workload, options)
    judge = Judge(workload, load_referee(options.referee))
    result = Result(workload.name, judge.rows, judge.original, peers.entries(), *ours.last_run(workload))
    result.machine, result.notes = machine.describe(), recipes.notes(options.control_seconds)
    scoring.screen(judge, result, options.full)
    if "timing" in options.stages:
        timing.measure(judge, result, options.rounds)
    else:
        timing.estimate(judge, result)
    scoring.settle(judge, result)
    return result


def _peers(workload: Workload, options: argparse.Namespace) -> Peers:
    return Peers(workload, recipes.recipes(workload.traits, machine.saturates(), options.control_seconds))


def main(argv: list[str] | None = None) -> None:
    os.environ.update(NO_TELEMETRY)  # before the referee imports the runtimes
    options = parse(argv)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    for name in options.names:
        race(Workload(options.workloads / name, options.work / name), options)
    if "table" in options.stages:
        results = [Result.load(path) for path in sorted(options.work.glob(f"*/{RESULT}"))]
        if not results:
            raise SystemExit(f"No results in {options.work}. Run the stage `scores` or `timing` first.")
        text = tables.render(results)
        page.rewrite(options.page, text)
        print(text)


if __name__ == "__main__":
    main()
