"""Compresses seeded random ONNX graphs, and prints the seeds that fail.

python -m benchmarks.random_graphs [FIRST] [COUNT] [--whole-every N]
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

from benchmarks.graph_kinds.check import INT8_DB, Outcome, check_compress, check_recipe
from benchmarks.graph_kinds.generate import random_graph


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("--whole-every", type=int, default=50, help="every Nth seed also goes through compress")
    args = parser.parse_args()
    worker = _Worker()
    results: dict[str, list[Outcome | None]] = {"with a fixed recipe": [], "through compress": []}
    for seed in range(args.first, args.first + args.count):
        results["with a fixed recipe"].append(outcome := worker.attempt(check_recipe, seed))
        if is_noisy := outcome is not None and outcome.sqnr_db < INT8_DB:
            print(f"Seed {seed} is under {INT8_DB} dB with every layer in int8, and goes through compress", flush=True)
        if is_noisy or seed % args.whole_every == 0:
            results["through compress"].append(worker.attempt(check_compress, seed))
        if (done := seed + 1 - args.first) % 100 == 0:
            print(f"{done} of {args.count} done", file=sys.stderr, flush=True)
    for name, outcomes in results.items():
        passed = [outcome for outcome in outcomes if outcome]
        scores = [outcome.sqnr_db for outcome in passed if not outcome.is_unchanged] or [math.nan]
        unchanged = sum(outcome.is_unchanged for outcome in passed)
        print(
            f"{len(passed)} of {len(outcomes)} passed {name}, {unchanged} of them unchanged. "
            f"SQNR from {min(scores):.1f} dB, median {statistics.median(scores):.1f}."
        )
    worker.pool.shutdown()
    return int(any(None in outcomes for outcomes in results.values()))


class _Worker:
    """Runs checks in another process, since a fault in the runtime can end that."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1)

    def attempt(self, check: Callable[[int, Path], Outcome], seed: int) -> Outcome | None:
        try:
            with tempfile.TemporaryDirectory() as folder:
                outcome = self.pool.submit(check, seed, Path(folder)).result()
        except Exception as error:
            if isinstance(error, BrokenExecutor):
                self.pool = ProcessPoolExecutor(1)
            made = random_graph(seed).settings
            about = f"opset {made.opset}, {made.dtype.__name__}, {' '.join(made.kinds)}"
            print(f"Seed {seed} ({about}) fails {check.__name__}: {error!r:.400}", flush=True)
            return None
        if outcome.is_unchanged:
            print(f"Seed {seed} came back unchanged", flush=True)
        return outcome


if __name__ == "__main__":
    sys.exit(main())
