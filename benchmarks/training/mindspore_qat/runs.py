"""One float checkpoint, or one fine-tuning from it. Each leaves a file, and is skipped if that is there."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn

from benchmarks.training.mindspore_qat.networks import NETWORKS
from benchmarks.training.mindspore_qat.training import Rows, answers, train
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.files import write_text
from featherweight.mindspore import SimulatedQuantizationAwareTraining, export

FLOAT = "float"
MODES = {"graph": ms.GRAPH_MODE, "pynative": ms.PYNATIVE_MODE}
FIRST_RATE, FINE_RATE = 0.03, 0.003
CONFIGS: dict[str, dict[str, bool]] = {
    "defaults": {},
    "no fold": {"enable_fusion": True},
    "one-convolution fold": {"enable_fusion": True, "bn_fold": True},
    "two-convolution fold": {"enable_fusion": True, "bn_fold": True, "one_conv_fold": False},
}


@dataclass(frozen=True)
class Run:
    network: str
    variant: str
    mode: str
    seed: int


@dataclass(frozen=True)
class Bench:
    folder: Path
    training_rows: Rows
    split: str
    scored_rows: Rows
    first_steps: int
    steps: int

    def checkpoint(self, name: str) -> Path:
        path = self.folder / f"{name}-{self.first_steps}.ckpt"
        if not path.exists():
            ms.set_context(mode=ms.GRAPH_MODE)
            ms.set_seed(0)
            network = NETWORKS[name]()
            train(network, self.training_rows, self.first_steps, FIRST_RATE, seed=1000)
            ms.save_checkpoint(network, str(path))
        return path

    def result(self, run: Run) -> dict[str, Any]:
        parts = run.network, run.variant.replace(" ", "-"), run.mode, run.seed, self.first_steps, self.steps, self.split
        path = self.folder / f"{'-'.join(map(str, parts))}.json"
        if not path.exists():
            write_text(path, json.dumps(self._measure(run, path.with_suffix(".onnx"))))
        return json.loads(path.read_text())

    def _measure(self, run: Run, path: Path) -> dict[str, Any]:
        checkpoint, network = self.checkpoint(run.network), NETWORKS[run.network]()
        ms.set_context(mode=MODES[run.mode])
        ms.load_checkpoint(str(checkpoint), network)
        algorithm = SimulatedQuantizationAwareTraining(CONFIGS.get(run.variant))
        if run.variant != FLOAT:
            network = algorithm.apply(network)
        started = time.process_time()
        train(network, self.training_rows, self.steps, FINE_RATE, run.seed)
        seconds, found = time.process_time() - started, answers(network, self.scored_rows)
        result = {"accuracy": _percent(found, self.scored_rows.labels), "seconds": seconds}
        return result | self._deployed(network if run.variant == FLOAT else algorithm.convert(network), found, path)

    def _deployed(self, network: nn.Cell, expected: np.ndarray, path: Path) -> dict[str, Any]:
        images = self.scored_rows.images
        export(network, ms.Tensor(images[:2]), file_name=path)
        session = OnnxRuntime().open(path)
        found = np.concatenate([session.run({"x": batch})["output"].argmax(1) for batch in np.array_split(images, 40)])
        kernels = [kernel for kernel in OnnxRuntime().kernels(path, [{"x": images[:1]}]) if kernel.reads_weight]
        return {
            "onnx_accuracy": _percent(found, self.scored_rows.labels),
            "agreement": _percent(found, expected),
            "bytes": path.stat().st_size,
            "kernels": len(kernels),
            "integer_kernels": sum(kernel.integer for kernel in kernels),
            "file": path.name,
        }


def _percent(found: np.ndarray, expected: np.ndarray) -> float:
    return float(100 * np.mean(found == expected))
