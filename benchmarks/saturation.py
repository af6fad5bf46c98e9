"""Whether a quantized file answers on AVX2 kernels as it does on kernels that cannot saturate.

python -m benchmarks.saturation DATA.npz MODEL.onnx...

Run it on an x86 CPU without VNNI; on one with VNNI, put `valgrind --tool=none` in front. The reference is the
runtime's uint8 by uint8 kernels, which add in 32 bits, as VNNI does.
"""

from __future__ import annotations

import argparse
import os

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort


def outputs(model: str, rows: dict[str, np.ndarray], *, wide_sums: bool) -> np.ndarray:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", str(int(wide_sums)))
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [spec.name for spec in session.get_inputs()]
    feeds = ({name: rows[name][row : row + 1] for name in names} for row in range(len(rows[names[0]])))
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rows", type=int, default=100)
    options = parser.parse_args()
    rows = {name: array[: options.rows].copy() for name, array in np.load(options.data).items()}
    for model in options.models:
        default, wide = (outputs(model, rows, wide_sums=wide_sums) for wide_sums in (False, True))
        changed = np.count_nonzero(default.argmax(-1) != wide.argmax(-1))
        print(
            f"{model}: largest difference {np.abs(default - wide).max():.3g}, {changed} of {len(wide)} answers differ"
        )


if __name__ == "__main__":
    main()
