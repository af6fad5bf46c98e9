"""The race's command line."""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.race import machine
from benchmarks.race.peers import ROOT
from benchmarks.race.timing import LONG_ROUNDS
from benchmarks.race.workload import FILES, missing_files

STAGES = {
    "peers": "build the peers' files that are not built yet",
    "ours": "run featherweight, afresh (needs an idle machine)",
    "scores": "score what is not scored yet, as far as the verdict needs",
    "timing": "the same, with a fresh timing of all files together (needs an idle machine)",
    "table": "rewrite the page's tables from every result in the work folder",
}


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.race",
        description="Race featherweight against its peers' post-training recipes.",
        epilog="stages:\n" + "\n".join(f"  {name:8}{what}" for name, what in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", type=absolute_path, help=f"a folder of folders, each with {', '.join(FILES)}")
    add("names", nargs="*", help="which of them to race (default: all)")
    add("--referee", type=absolute_path, required=True, help="the referee's Python file")
    add("--work", type=absolute_path, required=True, help="where files, predictions and results are kept")
    add("--stages", type=lambda text: set(text.split(",")), default=set(STAGES), help="with commas (default: all)")
    add("--page", type=absolute_path, default=ROOT / "docs" / "benchmarks.md", help="default: docs/benchmarks.md")
    add("--full", action="store_true", help="score every peer on every row")
    add("--rounds", type=positive, default=LONG_ROUNDS, help="of the long timing (default: %(default)s)")
    add("--jobs", type=positive, default=min(machine.cores(), 2), help="peers built at once (default: %(default)s)")
    add("--control-seconds", type=positive, default=240, help="cap on NNCF's accuracy control (default: %(default)s)")
    add("--retry-failed", action="store_true", help="build again the peers that failed")
    options = parser.parse_intermixed_args(argv)

    if unknown := options.stages - STAGES.keys():
        parser.error(f"no stage {', '.join(sorted(unknown))}; there are {', '.join(STAGES)}")
    if not options.referee.is_file():
        parser.error(f"no referee at {options.referee}")
    options.names = options.names or sorted(path.parent.name for path in options.workloads.glob("*/model.onnx"))
    if not options.names:
        parser.error(f"no folder in {options.workloads} has a model.onnx")
    for name in options.names:
        if missing := missing_files(options.workloads / name):
            parser.error(f"{options.workloads / name} lacks {', '.join(missing)}")
    return options


def absolute_path(text: str) -> Path:
    return Path(text).resolve()  # children run in other directories


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above zero, found {text}")
    return int(text)
