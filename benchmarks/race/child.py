"""Runs a command in a process of its own, and measures that process alone."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.race.results import Cost

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1", "CI": "true", "DO_NOT_TRACK": "1"}
LAUNCHER = Path(__file__).with_name("launcher.py")


def run_child(
    command: Sequence[str | Path],
    log: Path,
    *,
    time_cap: float | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> tuple[Cost, str | None]:
    """What the command cost, and why it failed if it did. Its output goes to `log`."""
    record = log.with_suffix(".cost").absolute()
    with log.open("w") as output:
        subprocess.run(
            [sys.executable, "-I", "-S", LAUNCHER, record, str(time_cap or 0), *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=cwd,
            env={**os.environ, **NO_TELEMETRY, **(env or {})},
            check=True,
        )
    outcome = json.loads(record.read_text())
    record.unlink()
    cost, code = Cost(**outcome["cost"]), outcome["code"]
    if code in (-signal.SIGINT, 128 + signal.SIGINT):
        raise KeyboardInterrupt  # not the command's failure, so it must not be remembered as one
    if code == 0:
        return cost, None
    if outcome["timed_out"]:
        return cost, f"no result within {time_cap:g} s"
    if code < 0:
        return cost, f"ended by {signal.Signals(-code).name}"
    lines = log.read_text(errors="replace").strip().splitlines()
    return cost, lines[-1].strip() if lines else f"exit code {code}"
