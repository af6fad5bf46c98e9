"""`python -m benchmarks.race.builders ORDER.json` builds one recipe."""

from __future__ import annotations

import importlib
import json
import sys
import traceback
from pathlib import Path

from benchmarks.race.builders.job import Job


def main(order_file: Path) -> None:
    order = json.loads(order_file.read_text())
    job = Job(notes=[], **{name: Path(path) for name, path in order["files"].items()})
    module, function = order["builder"].split(":")
    try:
        getattr(importlib.import_module(f"{__package__}.{module}"), function)(job, **order["settings"])
    except Exception as error:
        traceback.print_exc()
        sys.stdout.flush()
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))  # the race shows the log's last line
    job.output.with_name("notes.txt").write_text("; ".join(job.notes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
