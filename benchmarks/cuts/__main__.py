"""Runs `featherweight compress --methods all` on one workload, and races its result against the best peer.

python -m benchmarks.cuts WORKLOAD --referee referee.py --work FOLDER --name NAME --time-limit 10m

The stages `ours` and `timing` need an idle machine. The peers' files and all predictions are kept in FOLDER.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.cuts import rivals
from benchmarks.race import machine, rules, timing
from benchmarks.race.cache import read_json, write_json
from benchmarks.race.child import NO_TELEMETRY, run_child
from benchmarks.race.judge import Judge, load_referee
from benchmarks.race.results import ONNXRUNTIME, OPENVINO, Entry, entry_from
from benchmarks.race.workload import Workload
from benchmarks.training.printing import print_header, print_row

STAGES = "peers", "ours", "timing"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--referee", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--name", default="all", help="of this run's folder")
    parser.add_argument("--model", help="a Hugging Face id, in place of the workload's file")
    parser.add_argument("--python", default=sys.executable, help="that runs featherweight, such as one without torch")
    parser.add_argument("--methods", default="all")
    parser.add_argument("--time-limit", default="30m")
    parser.add_argument("--runtime", choices=(ONNXRUNTIME, OPENVINO), default=ONNXRUNTIME)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    return parser.parse_args()


def compress(workload: Workload, folder: Path, options: argparse.Namespace) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    cost, error = run_child(
        [
            *(options.python, "-m", "featherweight", "compress", options.model or workload.model),
            *("--data", workload.split("calib"), "--eval-data", workload.split("tune")),
            *("--methods", options.methods, "--time-limit", options.time_limit, "--runtime", options.runtime),
            *("--max-drop", f"{rules.MAX_DROP:.0%}", "--threads", "1", "--out", folder / "out"),
        ],
        folder / "compress.log",
    )
    if error:
        raise SystemExit(f"featherweight failed: {error}")
    write_json(folder / "build.json", asdict(Entry("featherweight", options.runtime, f"{folder}/out/model.onnx", cost)))


def race(judge: Judge, folder: Path) -> None:
    ours, report = entry_from(read_json(folder / "build.json")), read_json(folder / "out" / "report.json")
    built = rivals.contenders(judge.workload, ours.runtime).entries()
    peers = [x for x in built if x.runtime == ours.runtime and not x.error]
    entries = [judge.original, ours, *peers]
    speedups = judge.speedups([judge.open(entry) for entry in entries], timing.LONG_ROUNDS)
    for entry, speedup in zip(entries, speedups, strict=True):
        entry.speedup = speedup
    best, tune = rivals.fastest_accurate(judge, peers), [100 * report[x]["score"] for x in ("original", "result")]
    test = [judge.score(entry).accuracy for entry in (judge.original, ours)]
    judge.weigh(ours)
    assert ours.cost and ours.speedup and best.speedup
    print_header("Tune", "Test", "Within budget", "Speed-up", "Best peer", "Its speed-up", "Ratio", "MB", "Time", "GB")
    print_row(
        *(f"{before:.2f} → {after:.2f}" for before, after in (tune, test)),
        "yes" if rules.within_budget(*tune, *test) else "**no**",
        f"{ours.speedup:.2f}×",
        best.label,
        f"{best.speedup:.2f}×",
        f"**{ours.speedup / best.speedup:.2f}×**",
        f"{ours.megabytes:.0f}",
        f"{ours.cost.seconds / 60:.1f} min",
        f"{ours.cost.peak_bytes / 1e9:.1f}",
    )
    print()
    for peer in peers:
        score = f", loses {peer.score.loss:.2f} points on {peer.score.rows} rows" if peer.score else ""
        print(f"- {peer.label}: {peer.speedup:.2f}×{score}")
    print(f"\nMeasured on {machine.describe()}.")


def main() -> None:
    os.environ.update(NO_TELEMETRY)  # before the referee imports the runtimes
    options = parse()
    workload = Workload(options.workload.resolve(), options.work.resolve() / options.workload.name)
    folder = workload.work / options.name
    if "peers" in options.stages:
        rivals.contenders(workload, options.runtime).build(jobs=2, retry_failed=False)
    if "ours" in options.stages:
        compress(workload, folder, options)
    if "timing" in options.stages:
        race(Judge(workload, load_referee(options.referee)), folder)


if __name__ == "__main__":
    main()
