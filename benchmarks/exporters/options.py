"""The benchmark's command line."""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.exporters.catalog import MODELS
from benchmarks.race.options import absolute_path, positive
from benchmarks.race.workload import missing_files

STAGES = {
    "fetch": "download or export the models that are missing, and make their inputs",
    "peers": "build the peers' files that are not built yet",
    "ours": "run featherweight, afresh (needs an idle machine)",
    "scores": "score the files that are not scored yet",
    "timing": "the same, then time featherweight and the peers within budget, afresh (needs an idle machine)",
    "table": "print the table and the verdict; the exit code is 1 if the goal is missed",
}


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.exporters",
        description="Race featherweight against its peers on real models from other exporters, without labels.",
        epilog="stages:\n" + "\n".join(f"  {name:8}{what}" for name, what in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("work", type=absolute_path, help="where models, inputs and results are kept")
    add("names", nargs="*", help=f"default: all of {', '.join(MODELS)}")
    add("--stages", type=lambda text: set(text.split(",")), default=set(STAGES), help="with commas (default: all)")
    add("--data", type=absolute_path, help="for `fetch`: a folder with stsb/dev.tsv and imagenet-c/CLASS/NAME.jpg")
    add("--fashion-mnist", type=Path, default="/usr/share/datasets/fashion-mnist", help="default: %(default)s")
    add("--peer-seconds", type=positive, default=240, help="cap on building one peer (default: %(default)s)")
    add("--timing-seconds", type=positive, default=20, help="for each model (default: %(default)s)")
    add("--retry-failed", action="store_true", help="build again the peers that failed")
    add("--recipes", action="store_true", help="also print every recipe's row")
    options = parser.parse_intermixed_args(argv)

    for kind, asked, known in ("stage", options.stages, STAGES), ("model", options.names, MODELS):
        if unknown := set(asked) - known.keys():
            parser.error(f"no {kind} {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    options.names = options.names or list(MODELS)
    if missing := [name for name in options.names if missing_files(options.work / name)]:
        if "fetch" not in options.stages:
            parser.error(f"{options.work} lacks {', '.join(missing)}: run the stage `fetch`")
        if not (options.data and (options.data / "stsb" / "dev.tsv").is_file()):
            parser.error("the stage `fetch` needs --data, a folder with stsb/dev.tsv and imagenet-c/CLASS/NAME.jpg")
    return options
