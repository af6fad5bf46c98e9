"""Kills `featherweight compress --resume` at random moments, and checks the folder, the resume and its result.

python -m benchmarks.kills [--kills 50] [--seed 0] [--methods quantize]
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.store import TensorStore

_WIDTH, _LAYERS, _ROWS = 192, 5, 192
# Plain int8 misses it, so the search also steps layers back. Cuts need a lower one.
_FLOORS_DB = {"quantize": 36.0, "cuts": 12.0}
_POLL_SECONDS, _WRITE_SECONDS, _PATIENCE_SECONDS = 0.0005, 0.012, 600
_RESULT = {"model.onnx", "plan.json", "plan.safetensors", "history.jsonl", "report.json", "report.html"}


@dataclass
class Rig:
    folder: Path
    methods: str = "quantize"
    moments: Counter[str] = field(default_factory=Counter)
    """What the kills met."""

    def __post_init__(self) -> None:
        self.out, self.temporary = self.folder / "out", self.folder / "tmp"
        self.temporary.mkdir()
        self.floor = _FLOORS_DB["quantize" if self.methods == "quantize" else "cuts"]
        rng = np.random.default_rng(0)
        self.rows, self.seed = rng.normal(size=(_ROWS, _WIDTH)).astype(np.float32), 0
        np.savez(self.folder / "scored.npz", x=self.rows)
        np.savez(self.folder / "rows.npz", x=rng.normal(size=(2 * _ROWS, _WIDTH)).astype(np.float32))

    def new_model(self) -> None:
        """The last model's result stays in the folder, so that the new one's files could be mixed with it."""
        self.seed += 1
        onnx.save(_network(self.seed), self.model)

    @property
    def model(self) -> Path:
        return self.folder / f"model-{self.seed}.onnx"

    def start(self) -> subprocess.Popen[str]:
        command = [sys.executable, "-m", "featherweight", "compress", self.model, "--resume", "--out", self.out]
        command += ["--data", self.folder / "rows.npz", "--eval-data", self.folder / "scored.npz", "--goal", "size"]
        command += ["--min-score", self.floor, "--methods", self.methods]
        with (self.folder / "log").open("w") as log:
            environment = os.environ | {"TMPDIR": str(self.temporary)}
            return subprocess.Popen(list(map(str, command)), env=environment, stdout=log, stderr=log, text=True)

    def history(self) -> list[str]:
        path = self.out / "history.jsonl"
        return path.read_text().splitlines() if path.exists() else []

    def run(self, kill: Callable[[], bool] | None = None, after: float = 0) -> bool:
        """Returns whether it was killed: `after` so many seconds from when `kill` first held."""
        process, deadline = self.start(), time.monotonic() + _PATIENCE_SECONDS
        try:
            while process.poll() is None and not (kill and kill()):
                assert time.monotonic() < deadline, "it hangs"
                time.sleep(_POLL_SECONDS if kill else 0.05)
            process.wait(after)
        except subprocess.TimeoutExpired:
            return True
        finally:
            process.kill()
            process.wait()
        assert process.returncode == 0, (self.folder / "log").read_text()
        return False

    def check_folder(self) -> None:
        """Whatever model is there is whole, within budget, and the one that its plan and its report describe."""
        for line in self.history():
            json.loads(line)
        for path in (self.out / "model.onnx", *self.out.glob("frontier/*.onnx")):
            if path.exists():
                onnx.checker.check_model(path)
        if not (path := self.out / "model.onnx").exists():
            return
        plan = Plan.load(self.out / "plan.json")
        source = next(x for x in self.folder.glob("model-*.onnx") if _hash(x) == plan.source)
        with tempfile.TemporaryDirectory() as scratch:
            store = TensorStore(Path(scratch, "store"))
            store.absorb(self.out / "plan.safetensors")
            rebuilt = OnnxModel.load(source, {"x": self.rows[:2]}, Path(scratch)).rewritten(plan.rewrites, store)
            assert _hash(rebuilt.write(plan, store).path) == _hash(path), "the plan is another model's"
        exact, rough = self._outputs(source), self._outputs(path)
        sqnr = 10 * np.log10(np.square(exact).sum() / np.square(rough - exact).sum())
        assert sqnr >= self.floor, f"the model is over budget, at {sqnr:.1f} dB"
        if (self.out / "report.json").exists():
            report = json.loads((self.out / "report.json").read_text())
            assert report["model"] == str(source) and abs(report["result"]["score"] - sqnr) < 0.01, "another's report"
        if (self.out / "report.html").exists():
            assert source.name in (self.out / "report.html").read_text(), "the page is another model's"

    def check_finished(self, seen: list[str]) -> None:
        """`seen` are the history's lines at each kill."""
        self.check_folder()
        report, history = json.loads((self.out / "report.json").read_text()), self.history()
        assert report["model"] == str(self.model) and report["compressed"]
        # A line has the seconds that its trial took, so a trial that was run again would have another line.
        assert set(seen) <= set(history), "a finished trial was lost or run again"
        trials = [json.dumps([x["description"], x["recipe"], x["outcome"]]) for x in map(json.loads, history)]
        assert len(set(trials)) == len(trials), "a trial was repeated"
        names = {x.relative_to(self.out).as_posix() for x in self.out.rglob("*") if x.is_file()}
        left = {x for x in names if not x.startswith("frontier/trial-")} - _RESULT - {".featherweight/checkpoint.jsonl"}
        assert not left, f"files were left: {left}"
        assert not [x for x in self.temporary.glob("featherweight-*") if any(x.glob("work/*"))], "scratch was left"

    def _outputs(self, path: Path) -> np.ndarray:
        session = ort.InferenceSession(path, providers=["CPUExecutionProvider"])
        return np.vstack([session.run(None, {"x": row[None]})[0] for row in self.rows]).astype(np.float64)


def kill_and_resume(rig: Rig, kills: int, seed: int) -> int:
    """Returns how many searches it took. Each is killed up to three times, so that resumes are killed too."""
    rng, searches, staging = random.Random(seed), 0, rig.out / ".featherweight/staging"
    rig.new_model()
    started = time.monotonic()
    rig.run()
    seconds = time.monotonic() - started
    rig.check_finished([])
    while (left := kills - rig.moments["kills"]) > 0:
        rig.new_model()
        searches, seen, stale = searches + 1, [], set(rig.history())
        for attempt in range(min(rng.randint(1, 3), left)):
            # The final writes take milliseconds, which a moment drawn from the whole run would hardly ever meet.
            before = _made(staging)
            if rng.random() < 1 / 3:
                is_killed = rig.run(lambda x=before: _made(staging) not in (x, None), rng.uniform(0, _WRITE_SECONDS))
            else:
                is_killed = rig.run(lambda: True, rng.uniform(0, seconds / (1 + attempt / 2)))
            if not is_killed:
                break
            rig.check_folder()
            seen += (lines := [line for line in rig.history() if line not in stale])
            was_writing = _made(staging) not in (before, None)
            stage = "in the final writes" if was_writing else "after a trial" if lines else "before any trial"
            rig.moments.update(["kills", stage, *["of a resumed run"] * bool(attempt)])
        rig.run()
        rig.check_finished(seen)
    return searches


def _made(folder: Path) -> tuple[int, int] | None:
    try:
        return folder.stat().st_ino, folder.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _network(seed: int) -> onnx.ModelProto:
    rng, nodes, weights, value = np.random.default_rng(seed), [], [], "x"
    for index in range(_LAYERS):
        matrix = rng.normal(0, _WIDTH**-0.5, (_WIDTH, _WIDTH)) * rng.lognormal(0, 0.7, _WIDTH)
        weights.append(numpy_helper.from_array(matrix.astype(np.float32), f"w{index}"))
        nodes.append(helper.make_node("MatMul", [value, f"w{index}"], [f"product{index}"], name=f"layer{index}"))
        nodes.append(helper.make_node("Relu", [f"product{index}"], [value := f"hidden{index}"]))
    ports = [[helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, ["batch", _WIDTH])] for x in ("x", value)]
    graph = helper.make_graph(nodes, "network", *ports, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", default="quantize")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), arguments.methods)
        searches = kill_and_resume(rig, arguments.kills, arguments.seed)
    print(f"{searches} searches all resumed to a valid model:", ", ".join(f"{n} {x}" for x, n in rig.moments.items()))


if __name__ == "__main__":
    main()
