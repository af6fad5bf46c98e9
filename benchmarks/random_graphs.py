"""Compresses seeded random ONNX graphs, and prints the seeds that fail.

python -m benchmarks.random_graphs [FIRST] [COUNT] [--whole-every N]
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.graph_kinds.check import Outcome, check_by_hand, check_compress
from benchmarks.graph_kinds.generate import random_graph


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=2000)
    parser.add_argument("--whole-every", type=int, default=50, help="every Nth seed also goes through compress")
    args = parser.parse_args()
    passed: dict[str, list[Outcome]] = {check_by_hand.__name__: [], check_compress.__name__: []}
    failed: Counter[str] = Counter()
    for seed in range(args.first, args.first + args.count):
        for check in (check_by_hand, check_compress)[: 1 + (seed % args.whole_every == 0)]:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    passed[check.__name__].append(outcome := check(seed, Path(folder)))
                if outcome.is_unchanged:
                    print(f"Seed {seed} came back unchanged", flush=True)
            except Exception as error:
                failed[check.__name__] += 1
                made = random_graph(seed).settings
                about = f"opset {made.opset}, {made.dtype.__name__}, {' '.join(made.kinds)}"
                print(f"Seed {seed} ({about}) fails {check.__name__}: {error!r:.400}", flush=True)
    for name, outcomes in passed.items():
        scores = [outcome.sqnr_db for outcome in outcomes if not outcome.is_unchanged] or [float("nan")]
        unchanged = sum(outcome.is_unchanged for outcome in outcomes)
        print(
            f"{name}: {len(outcomes)} passed ({unchanged} unchanged), {failed[name]} failed;"
            f" SQNR from {min(scores):.1f} dB, median {statistics.median(scores):.1f}"
        )
    print(f"{time.process_time():.0f} s of CPU time")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
