"""How often the rule that chooses among cuts picks a model that is within budget on rows that it has not seen.

python -m benchmarks.cuts.replay WORKLOAD OUT... --referee referee.py --work FOLDER

The candidates are the results and the frontiers in the OUT folders of earlier runs. Each is run once on the pooled rows
of `tune` and `test`, which are then split at random again and again. featherweight's own judge scores those outputs.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.cuts import rivals
from benchmarks.race import rules, timing
from benchmarks.race.cache import read_json
from benchmarks.race.child import NO_TELEMETRY
from benchmarks.race.judge import Judge, load_referee
from benchmarks.race.results import ONNXRUNTIME, Entry
from benchmarks.race.workload import Workload
from benchmarks.training.printing import print_header, print_row
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.tuning.budget import parse_budget
from featherweight.engine.tuning.judge import PairedJudge

SPARE_ROWS = 1500
RULES = "Labels alone", "featherweight's rule"


@dataclass(frozen=True)
class Stored:
    """One model's outputs, for the pooled rows and then the spare ones. It stands in for the model's session."""

    logits: np.ndarray
    speedup: float
    is_cut: bool

    def run(self, inputs: Arrays) -> Arrays:
        return {"logits": self.logits[inputs["row"]]}


@dataclass(frozen=True)
class StoredRuntime:
    models: Mapping[Path, Stored]

    def open(self, path: Path, threads: int = 1) -> Stored:
        return self.models[path]


@dataclass(frozen=True)
class RowNumbers:
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: Sequence[int]) -> Arrays:
        return {"row": np.asarray(indices)}

    def describe(self, index: int) -> str:
        return str(index)


def choose(models: Sequence[Stored], labels: np.ndarray, tune: np.ndarray) -> tuple[Stored, Stored]:
    """By each of `RULES`. The first model is the original, and the others are tried from the slowest up."""
    by_path = {Path(str(number)): model for number, model in enumerate(models)}
    budget = parse_budget(None, f"{rules.MAX_DROP:.0%}", None, labelled=True)
    spare = [{"row": np.arange(len(labels), len(models[0].logits))}]
    plain = cautious = models[0]
    with tempfile.TemporaryDirectory() as scratch:
        rows, runtime = Dataset(RowNumbers(labels), tune), StoredRuntime(by_path)
        judge = PairedJudge(
            runtime, rows, budget, batch=len(tune), scratch=Path(scratch), progress=Progress(), spare=spare
        )
        original = judge.baseline(Path("0")).score
        for number, model in enumerate(models[1:], 1):
            verdict = judge.judge(Path(str(number)), among=number if model.is_cut else 0)
            plain = model if budget.allows(verdict.score, original) else plain
            cautious = model if verdict.within_budget else cautious
    return plain, cautious


def is_within_budget(original: Stored, chosen: Stored, labels: np.ndarray, *splits: np.ndarray) -> bool:
    scores = (100 * np.mean(x.logits[rows].argmax(1) == labels[rows]) for rows in splits for x in (original, chosen))
    return rules.within_budget(*scores)


def stored_logits(judge: Judge, entry: Entry, rows: Arrays) -> np.ndarray:
    path = judge.record("pooled", [entry]).with_suffix(".npy")
    if not path.exists():
        session, referee = judge.open(entry), judge.referee

        def logits(row: int) -> np.ndarray:
            return session.run(None, referee.without_padding(referee.feed(session, rows, row, 1)))[0]

        path.parent.mkdir(exist_ok=True)
        np.save(path, np.concatenate(list(ordered_map(logits, range(len(rows["label"]))))))
    return np.load(path)


def candidates(out: Path) -> dict[Path, bool]:
    """Each file, and whether it has cuts."""
    plans = {path: path.with_suffix(".json") for path in sorted(out.glob("frontier/*.onnx"))}
    plans[out / "model.onnx"] = out / "plan.json"
    return {path: bool(read_json(plan)["recipe"].get("cuts")) for path, plan in plans.items()}


def main() -> None:
    os.environ.update(NO_TELEMETRY)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", type=Path)
    parser.add_argument("outs", type=Path, nargs="+")
    parser.add_argument("--referee", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=1000)
    options = parser.parse_args()
    workload = Workload(options.workload.resolve(), options.work.resolve() / options.workload.name)
    judge = Judge(workload, load_referee(options.referee))
    files = {path: is_cut for out in options.outs for path, is_cut in candidates(out).items()}
    entries = [judge.original, *(Entry(path.name, path=str(path)) for path in files)]
    peers = [x for x in rivals.contenders(workload).entries() if x.runtime == ONNXRUNTIME and not x.error]
    speedups = judge.speedups([judge.open(entry) for entry in entries + peers], timing.LONG_ROUNDS)
    for entry, speedup in zip(entries + peers, speedups, strict=True):
        entry.speedup = speedup
    peer = rivals.fastest_accurate(judge, peers).speedup or 1

    tune, spare = dict(np.load(workload.split("tune"))), dict(np.load(workload.sample("calib", SPARE_ROWS)))
    rows = {name: np.concatenate([part[name] for part in (tune, judge.data, spare)]) for name in tune}
    labels = rows["label"][: len(tune["label"]) + judge.rows]
    cut = [False, *files.values()]
    models = [Stored(stored_logits(judge, x, rows), x.speedup or 1, c) for x, c in zip(entries, cut, strict=True)]
    models[1:] = sorted(models[1:], key=lambda model: model.speedup)
    for model in models:
        print(f"- {model.speedup:.2f}×: {100 * np.mean(model.logits[: len(labels)].argmax(1) == labels):.2f}")

    outcomes: dict[str, list[tuple[bool, float]]] = {rule: [] for rule in RULES}
    for seed in range(options.splits):
        splits = np.split(np.random.default_rng(seed).permutation(len(labels)), [len(tune["label"])])
        for rule, chosen in zip(RULES, choose(models, labels, splits[0]), strict=True):
            outcomes[rule].append((is_within_budget(models[0], chosen, labels, *splits), chosen.speedup / peer))
    print_header("Rule", "Within budget", "Median speed over the best peer's")
    for rule, found in outcomes.items():
        within, ratios = zip(*found, strict=True)
        print_row(rule, f"{np.mean(within):.1%}", f"{statistics.median(ratios):.2f}×")


if __name__ == "__main__":
    main()
