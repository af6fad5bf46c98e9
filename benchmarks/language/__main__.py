"""python -m benchmarks.language TEXTS --work DIR [--model ID] [--steps command,quality,cache,speed]

TEXTS is a folder with WikiText-2's wiki.valid.raw and wiki.test.raw. Built files and their scores are kept in the work
folder. Speeds, and the cost of the command, are measured afresh.
"""

from __future__ import annotations

import argparse
import json
import sys
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.language import measures, peers, texts
from benchmarks.race import machine
from benchmarks.race.child import run_child
from benchmarks.race.results import Cost

FLOAT, OURS, COMMAND = "float", "featherweight-4-bit", "featherweight-5%"
UNROUNDED = f"{OURS}-float-activations"
OPTIONS = {
    OURS: ("--weights", "uint4", "--group-size", "32"),
    COMMAND: ("--metric", "perplexity", "--max-drop", "5%", "--goal", "size"),
}
PEERS = [name for name in peers.BUILDERS if name != FLOAT]


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.model, self.texts, self.work = arguments.model, arguments.texts.resolve(), arguments.work.resolve()
        self.peers, self.threads, self.rounds = arguments.peers.split(","), arguments.threads, arguments.rounds
        self.work.mkdir(parents=True, exist_ok=True)
        self.missed = False

    @cached_property
    def windows(self) -> np.ndarray:
        return texts.windows(self.model, self.texts / texts.TEST)[: texts.TEST_WINDOWS]

    @cached_property
    def files(self) -> dict[str, Path]:
        """Of float, of the peers that could be built, and of ours at 4 bits."""
        found = {}
        for name in filter(None, (FLOAT, *self.peers)):
            command = sys.executable, "-m", "benchmarks.language.peers", name, self.model, self.texts, self.work
            path = peers.path_of(name, self.work)
            if not path.exists() and (failure := run_child(command, self.work / f"{name}.log")[1]):
                print(f"{name} could not be built: {failure}")
            else:
                found[name] = path
        if not (ours := self.work / OURS / "model.onnx").exists():
            self.compress(OURS)
        if not (unrounded := self.work / f"{UNROUNDED}.onnx").exists():
            peers.with_float_activations(ours, unrounded)
        return found | {OURS: ours, UNROUNDED: unrounded}

    def compress(self, name: str) -> Cost:
        command = sys.executable, "-m", "featherweight", "compress", self.model, *OPTIONS[name]
        files = "--data", self.texts / texts.CALIBRATION, "--out", self.work / name
        cost, failure = run_child((*command, *files), self.work / f"{name}.log")
        if failure:
            sys.exit(f"featherweight failed: {failure}")
        print(f"{name}: {cost.seconds:.0f} s, {cost.cpu_seconds:.0f} CPU-seconds, {cost.peak_bytes / 1e9:.2f} GB")
        return cost

    def perplexity(self, path: Path) -> float:
        record, key = self.work / "scores.json", f"{path.relative_to(self.work)} of {path.stat().st_mtime_ns}"
        scores = json.loads(record.read_text()) if record.exists() else {}
        if key not in scores:
            scores[key] = measures.perplexity(path, self.windows)
            record.write_text(json.dumps(scores, indent=1))
        return scores[key]

    def rise(self, path: Path) -> float:
        return self.perplexity(path) / self.perplexity(peers.path_of(FLOAT, self.work)) - 1

    def verdict(self, claim: str, holds: bool) -> None:
        self.missed |= not holds
        print(f"{'met' if holds else 'MISSED'}: {claim}")

    def quality(self) -> None:
        files = self.files
        sizes, rises = ({name: measure(x) for name, x in files.items()} for measure in (measures.size, self.rise))
        print("\n| Model | MB | Perplexity | Rise |\n|---|---|---|---|")
        for name, path in files.items():
            print(f"| {name} | {sizes[name] / 1e6:.1f} | {self.perplexity(path):.3f} | {rises[name]:.2%} |")
        if best := min(files.keys() - {FLOAT, OURS, UNROUNDED}, key=rises.__getitem__, default=None):
            ratio = rises[OURS] / rises[best]
            self.verdict(f"the rise is {ratio:.2f}× that of the best peer, {best} (at most 0.9×)", ratio <= 0.9)
            self.verdict(f"the file is no larger than {best}'s", sizes[OURS] <= sizes[best])

    def cache(self) -> None:
        for name, path in self.files.items():
            if path.is_file():
                same, count = measures.cache_agreement(path, self.windows[:3, :24], 32)
                claim = f"{name}: {same} of {count} tokens are the same with the cache as without"
                self.verdict(claim, same == count) if name in (OURS, UNROUNDED) else print(claim)

    def speed(self) -> None:
        files = {name: path for name, path in self.files.items() if path.is_file()}
        if (tuned := self.work / COMMAND / "model.onnx").exists():
            files[COMMAND] = tuned
        speeds = measures.speeds(files, self.windows[0], self.threads, self.rounds)
        print(f"\n| Model, on {self.threads} thread(s) | Prompt, tokens/s | Generation, tokens/s |\n|---|---|---|")
        for name, (prompt, generation) in speeds.items():
            print(f"| {name} | {prompt:.0f} | {generation:.1f} |")
        fastest = max(files.keys() - {FLOAT, UNROUNDED, *OPTIONS}, key=lambda name: speeds[name][1], default=None)
        for other, least in ((FLOAT, 2), *([(fastest, 0.97)] if fastest else [])):
            ratio = speeds[OURS][1] / speeds[other][1]
            self.verdict(f"generation is {ratio:.2f}× as fast as {other} (at least {least}×)", ratio >= least)

    def command(self) -> None:
        cost, path = self.compress(COMMAND), self.work / COMMAND / "model.onnx"
        print(f"\n{' '.join(OPTIONS[COMMAND])}: {measures.size(path) / 1e6:.1f} MB")
        self.verdict(f"it takes {cost.seconds / 60:.1f} minutes (at most 20)", cost.seconds <= 1200)
        self.verdict(f"it takes {cost.peak_bytes / 1e9:.2f} GB (at most 4)", cost.peak_bytes <= 4e9)
        scored = f"Its perplexity on the test text is {self.perplexity(path):.3f}"
        print(scored + (f", a rise of {self.rise(path):.2%}" if peers.path_of(FLOAT, self.work).exists() else ""))


def main() -> int:
    steps = {step.__name__: step for step in (Bench.command, Bench.quality, Bench.cache, Bench.speed)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--work", type=Path, required=True, help="one for each model")
    parser.add_argument("--steps", default=",".join(steps))
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    for option, known in (("steps", steps), ("peers", ["", *PEERS])):
        if not set(getattr(arguments, option).split(",")) <= set(known):
            parser.error(f"--{option} takes some of {','.join(filter(None, known))}")
    bench = Bench(arguments)
    print(f"{bench.model} on {machine.describe()}")
    for name in arguments.steps.split(","):
        steps[name](bench)
    return bench.missed


if __name__ == "__main__":
    sys.exit(main())
