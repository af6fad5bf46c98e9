"""python -m benchmarks.trainer --data SST2_FOLDER --referee REFEREE.py --out FOLDER"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
STAGES = ["train", "baselines", "accuracy", "speed"]
# After the first checkpoint, so that the kill loses some work.
SECONDS_BEFORE_KILL = 5


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder with SST-2's train.tsv, dev.tsv and test.tsv")
    add("--referee", type=Path, required=True, help="the referee's Python file")
    add("--out", type=Path, required=True, help="for the checkpoints and the ONNX files")
    add("--model", default=MODEL, help="a DistilBERT classifier")
    add("--stages", nargs="+", choices=STAGES, default=STAGES)
    add("--split", choices=["dev", "test"], default="test", help="choose settings on dev")
    add("--steps", type=int, default=240)
    add("--heads", type=float, default=1 / 3, help="the share to prune")
    add("--neurons", type=float, default=0.5, help="the share to prune")
    add("--learning-rate", type=float, default=1e-4)
    add("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    for path in (options.referee, *(options.data / f"{split}.tsv" for split in ("train", "dev", "test"))):
        if not path.is_file():
            parser.error(f"no file at {path}")
    if "train" in options.stages and not options.child and (options.out / "checkpoints").exists():
        parser.error(f"{options.out} holds an earlier run: choose another folder, or leave out the stage train")
    return options


def train_with_a_kill(options: argparse.Namespace, argv: list[str]) -> None:
    command = [sys.executable, "-m", "benchmarks.trainer", *argv, "--child"]
    with subprocess.Popen(command) as first:
        # The trainer writes this file last.
        while first.poll() is None and not any(options.out.glob("checkpoints/*/trainer_state.json")):
            time.sleep(0.2)
        time.sleep(SECONDS_BEFORE_KILL)
        if first.poll() is not None:
            raise SystemExit(f"Training ended with status {first.returncode} before it could be killed.")
        first.kill()
    left = sorted(path.name for path in options.out.glob("checkpoints/*"))
    print(f"Killed, with status {first.returncode}. Resuming from {left[-1]}.", flush=True)
    subprocess.run(command, check=True)
    used = os.times()
    print(f"Training and export took {(used.children_user + used.children_system) / 60:.1f} CPU-minutes.", flush=True)


def main(argv: list[str]) -> None:
    options = parse(argv)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if options.child:
        from benchmarks.trainer.training import train

        return train(options)
    if "train" in options.stages:
        train_with_a_kill(options, argv)
    from benchmarks.trainer import judging

    stages = {"baselines": judging.export_baselines, "accuracy": judging.print_accuracy, "speed": judging.print_speed}
    for stage in (stage for name, stage in stages.items() if name in options.stages):
        stage(options)
    return None


if __name__ == "__main__":
    main(sys.argv[1:])
