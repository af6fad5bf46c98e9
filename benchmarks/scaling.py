"""How the time and the memory of `featherweight compress` grow with the calibration rows.

python -m benchmarks.scaling
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from benchmarks.race.child import run_child

ROWS = 60, 600, 6000, 60_000
IMAGE = 3, 32, 32
NETWORK = """<ir_version: 9, opset_import: ["": 18]>
small (float[batch, 3, 32, 32] x) => (float[batch, 10] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1)
    b = Relu (a)
    c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (b, w2)
    d = Relu (c)
    e = Flatten (d)
    y = Gemm <transB = 1> (e, w3)
}"""
WEIGHTS = {"w1": (32, 3, 3, 3), "w2": (64, 32, 3, 3), "w3": (10, 64 * 16 * 16)}


def main() -> None:
    random = np.random.default_rng(0)
    model = parser.parse_model(NETWORK)
    for name, shape in WEIGHTS.items():
        weights = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    print("| Calibration rows | Time | Peak memory |\n|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "tune.npz", x=random.standard_normal((100, *IMAGE), np.float32))
        for rows in ROWS:
            np.savez(folder / "calib.npz", x=random.standard_normal((rows, *IMAGE), np.float32))
            options = ["--data", "calib.npz", "--eval-data", "tune.npz"]
            command = [sys.executable, "-m", "featherweight", "compress", "model.onnx", *options]
            cost, error = run_child(command, folder / "log.txt", cwd=folder)
            if error:
                raise SystemExit(error)
            print(f"| {rows:,} | {cost.seconds:.1f} s | {cost.peak_bytes / 1e6:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
