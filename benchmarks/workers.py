"""How much sooner two one-thread Dask workers finish a fixed list of trials than one.

python -m benchmarks.workers

A trial is all that a search does for it: the model is written, sent, probed, scored on every row and timed.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import distributed
import numpy as np
import onnx
from onnx import numpy_helper, parser
from threadpoolctl import threadpool_limits

from featherweight.engine.backends.dask.connection import open_cluster
from featherweight.engine.backends.isolation.runtime import Worker
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.target import cpu_name
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.pipeline.job import Job
from featherweight.engine.pipeline.preparation import prepare
from featherweight.engine.pipeline.source import from_file
from featherweight.engine.tuning.budget import parse_budget

IMAGE, WIDTH, DEPTH, CLASSES = (3, 64, 64), 64, 8, 10
TRIALS = 3


def write_inputs(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    blocks = " ".join(f"c{i} = Conv <pads = [1, 1, 1, 1]> (t{i}, w{i}) t{i + 1} = Relu (c{i})" for i in range(DEPTH))
    model = parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        net (float[batch, 3, 64, 64] t0) => (float[batch, {CLASSES}] y) {{
            {blocks} flat = Flatten (t{DEPTH}) y = Gemm <transB = 1> (flat, head) }}""")
    shapes = {f"w{i}": (WIDTH, WIDTH if i else IMAGE[0], 3, 3) for i in range(DEPTH)}
    for name, shape in (shapes | {"head": (CLASSES, WIDTH * IMAGE[1] * IMAGE[2])}).items():
        weights = random.normal(0, (np.prod(shape[1:]) / 2) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, folder / "model.onnx")
    for name, count in (("calib", 96), ("tune", rows)):
        np.savez(folder / f"{name}.npz", t0=random.standard_normal((count, *IMAGE), np.float32))


@contextmanager
def dask_cluster(folder: Path, workers: int) -> Iterator[str]:
    """As a user starts one, but on 127.0.0.1. Yields its address."""
    with ExitStack() as held:

        def start(*arguments: str) -> None:
            local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = held.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            held.callback(process.kill)

        start("scheduler", "--port", "0", "--scheduler-file", str(file := folder / f"scheduler-{workers}.json"))
        with distributed.Client(scheduler_file=str(file), set_as_default=False) as client:
            address = json.loads(file.read_text())["address"]
            for _ in range(workers):
                start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", str(folder))
            client.wait_for_workers(workers, timeout=120)
        yield address


def run_trials(folder: Path, address: str) -> tuple[float, list[float]]:
    """Their seconds and their scores. Scoring the original and calibration come before, and are not counted."""
    source, scratch = from_file("net", folder / "model.onnx"), Scratch()
    data = [open_dataset(folder / f"{name}.npz", source.signature, scratch=scratch.path) for name in ("calib", "tune")]
    job = Job(source, *data, parse_budget("sqnr", None, 5, labelled=False), scratch)
    with open_cluster(address, source.runtime, Progress()) as cluster, closing(Worker()) as worker:
        bench = prepare(replace(job, executor=cluster), worker)[0]
        bench.score_original()
        first = job.space.first_recipe(bench.planner.stage(Recipe()).model.graph, Recipe())
        bench.planner.plan(first)
        with threadpool_limits(1, "blas"):
            started = time.perf_counter()
            for count in range(TRIALS):
                bench.verify(bench.build(first.with_modes(dict.fromkeys(list(first.layers)[:count], "float")), ""))
            seconds = time.perf_counter() - started
    if len(bench.scored) != TRIALS or not all(candidate.passed for candidate in bench.scored):
        raise SystemExit(f"Expected {TRIALS} trials that are scored on every row, found {bench.history.trials}.")
    return seconds, [trial.score for trial in bench.history.trials]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, default=640, help="the rows to score on")
    arguments.add_argument("--rounds", type=int, default=2)
    options = arguments.parse_args()
    seconds, scores = {1: [], 2: []}, []
    with closing(Scratch()) as scratch, ExitStack() as held:
        write_inputs(scratch.path, options.rows)
        addresses = {count: held.enter_context(dask_cluster(scratch.path, count)) for count in seconds}
        for number in range(options.rounds):
            for count in sorted(seconds, reverse=bool(number % 2)):
                took, found = run_trials(scratch.path, addresses[count])
                print(f"Round {number + 1}, {count} worker{'s' * (count > 1)}: {took:.1f} s", flush=True)
                seconds[count].append(took)
                scores.append(found)
    if any(found != scores[0] for found in scores):
        raise SystemExit(f"The scores differ from run to run: {scores}")
    speedup = statistics.median(one / two for one, two in zip(seconds[1], seconds[2], strict=True))
    print(f"{TRIALS} trials on {options.rows:,} rows, {cpu_name()}, {usable_cores()} cores. The scores are equal.")
    print(f"Two workers are {speedup:.2f}× as fast as one.")


if __name__ == "__main__":
    main()
