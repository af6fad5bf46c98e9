"""Runs the stages that were asked for, in order."""

from __future__ import annotations

import argparse
import logging
import os

from benchmarks.exporters import rules, tables
from benchmarks.exporters.catalog import MODELS
from benchmarks.exporters.fetch import fetch
from benchmarks.exporters.models.sources import Sources
from benchmarks.exporters.options import parse
from benchmarks.exporters.recipes import recipes
from benchmarks.race import machine, ours
from benchmarks.race.child import NO_TELEMETRY
from benchmarks.race.peers import Peers
from benchmarks.race.workload import Workload


def build(workload: Workload, options: argparse.Namespace) -> None:
    if "fetch" in options.stages:
        fetch(workload, Sources(options.data, options.fashion_mnist, options.work / "downloads"))
    if "peers" in options.stages:
        _peers(workload, options).build(1, options.retry_failed)
    if "ours" in options.stages:
        ours.compress(workload, budget=())


def decide(workload: Workload, options: argparse.Namespace) -> rules.Standing:
    from benchmarks.exporters import judge, standings  # they import the runtime, so telemetry must be off by now

    referee = judge.Judge(workload)
    standing = standings.scored(referee, _peers(workload, options))
    timed = standings.time(referee, standing, options.timing_seconds if "timing" in options.stages else None)
    if not timed and "table" in options.stages:
        raise SystemExit(f"{workload.name}: these files were not timed together. Run the stage `timing`.")
    return standing


def _peers(workload: Workload, options: argparse.Namespace) -> Peers:
    from benchmarks.exporters.judge import Judge

    # No file can match an original that does not match itself.
    chosen = [] if Judge(workload).random else recipes(workload.traits, machine.saturates(), options.peer_seconds)
    return Peers(workload, chosen, calibration_rows=MODELS[workload.name].rows[0])


def main(argv: list[str] | None = None) -> int:
    os.environ.update(NO_TELEMETRY)
    options = parse(argv)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    workloads = [Workload(options.work / name, options.work / name) for name in options.names]
    for workload in workloads:
        build(workload, options)
    if not options.stages & {"scores", "timing", "table"}:
        return 0
    standings = [decide(workload, options) for workload in workloads]
    if options.recipes:
        print(*map(tables.recipes, standings), sep="\n\n", end="\n\n")
    if "table" not in options.stages:
        return 0
    print(tables.headline(standings), f"Measured on {machine.describe()}.", tables.verdict(standings), sep="\n\n")
    return 1 if rules.faults(standings) else 0


if __name__ == "__main__":
    raise SystemExit(main())
