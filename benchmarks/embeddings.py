"""python -m benchmarks.embeddings SHARED --work FOLDER

Compresses a sentence encoder on one half of STS-B. On the other half, it is scored and timed beside ONNX Runtime's
dynamic int8 of the same float export, at batch 1, on one thread and at each sentence's real length.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import json
import shutil
import sys
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.race import machine
from benchmarks.race.child import run_child
from benchmarks.race.judge import load_referee
from featherweight.engine.backends.huggingface import open_pretrained

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
KEPT, SPEEDUP = 0.99, 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with data/stsb/dev.tsv and tools/referee.py")
    parser.add_argument("--work", type=Path, required=True, help="where the models are kept")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--time-limit", default="10m")
    parser.add_argument("--rounds", type=int, default=301)
    parser.add_argument("--on", choices=("held-out", "tuning"), default="held-out", help="the half to report on")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    referee = load_referee(args.shared / "tools/referee.py")
    tuning, held_out = halves(args.shared / "data/stsb/dev.tsv")
    pairs = held_out if args.on == "held-out" else tuning

    ours, summary = compress(args.model, tuning, args.time_limit, args.work)
    pretrained = open_pretrained(args.model)
    pretrained.export(original := args.work / "float.onnx")
    peers = dynamic_int8(original)
    files = {"Float": original, **peers, "featherweight": ours}

    data = pretrained.preprocessor.encode_text([text for pair in pairs for text in pair[:2]], None)
    sessions = [referee.open_session(path) for path in files.values()]
    rows = [referee.without_padding(referee.feed(sessions[0], data, row, 1)) for row in range(2 * len(pairs))]
    vectors = [np.concatenate([session.run(None, row)[0] for row in rows]) for session in sessions]
    labels = [float(pair[2]) for pair in pairs]
    scores = {
        name: spearmanr(cosines(found[0::2], found[1::2]), labels).statistic
        for name, found in zip(files, vectors, strict=True)
    }
    speeds = dict(zip(files, referee.speedups(sessions, data, 1, args.rounds), strict=True))

    print("| Model | Spearman | Kept | Cosine with float | Speed-up | MB |\n|---|---:|---:|---:|---:|---:|")
    for (name, path), found in zip(files.items(), vectors, strict=True):
        quality = f"{scores[name]:.4f} | {scores[name] / scores['Float']:.2%} | {cosines(found, vectors[0]).mean():.4f}"
        print(f"| {name} | {quality} | {speeds[name]:.2f}× | {referee.megabytes(path):.1f} |")
    peer = max([name for name in peers if scores[name] >= KEPT * scores["Float"]] or peers, key=speeds.__getitem__)
    opened = dict(zip(files, sessions, strict=True))
    ratio = referee.speedups([opened[peer], opened["featherweight"]], data, 1, args.rounds)[1]
    kept = scores["featherweight"] / scores["Float"]
    print(f"\nOn the {len(pairs)} {args.on} pairs, featherweight keeps {kept:.2%} at {ratio:.2f}× the speed of {peer}.")
    print(f"The target, {KEPT:.0%} at {SPEEDUP}×, is {'met' if kept >= KEPT and ratio >= SPEEDUP else 'missed'}.")
    print(f"{summary}\nMeasured on {machine.describe()}.")


def halves(path: Path) -> tuple[list[list[str]], list[list[str]]]:
    """At random, since the file is sorted by genre."""
    with path.open(encoding="utf-8", newline="") as file:
        pairs = [line.rstrip("\r\n").split("\t") for line in file][1:]
    shuffled = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))]
    return shuffled[: len(pairs) // 2], shuffled[len(pairs) // 2 :]


def compress(model: str, pairs: list[list[str]], time_limit: str, work: Path) -> tuple[Path, str]:
    """As a user would, and always afresh. Returns the file, and what the run cost and did."""
    data, out = work / "tuning.csv", work / "ours"
    with data.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["sentence1", "sentence2", "score"], *pairs])
    shutil.rmtree(out, ignore_errors=True)
    options = "--methods", "all", "--max-drop", "1%", "--threads", "1", "--time-limit", time_limit
    command = sys.executable, "-m", "featherweight", "compress", model, "--data", data, *options, "--out", out
    cost, error = run_child(command, work / "compress.log")
    if error:
        raise SystemExit(f"featherweight failed: {error}")
    methods = ", ".join(json.loads((out / "report.json").read_text(encoding="utf-8"))["methods"])
    return out / "model.onnx", f"It took {cost.seconds:.0f} s and {cost.peak_bytes / 1e9:.1f} GB: {methods}."


def dynamic_int8(original: Path) -> dict[str, Path]:
    # After the referee, which switches the runtime's telemetry off.
    from benchmarks.race.builders import ort
    from benchmarks.race.builders.job import Job

    files = {}
    for per_channel, reduce_range in itertools.product((False, True), repeat=2):
        name = f"ORT dynamic{', per channel' * per_channel}{', 7 bits' * reduce_range}"
        files[name] = original.with_name(f"ort-{len(files)}.onnx")
        ort.dynamic(Job(original, Path(), Path(), files[name], []), per_channel, reduce_range)
    return files


def cosines(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).sum(1) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)


if __name__ == "__main__":
    main()
