"""The peak memory of `featherweight compress` on a generated model that is too large for one ONNX file.

python -m benchmarks.big_model [--gigabytes 2.5] [OPTIONS OF compress]
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir
import psutil

WIDTH, HIDDEN, ROWS = 2048, 4096, 256
BLOCK_BYTES = 2 * 4 * WIDTH * HIDDEN


def generate(path: Path, blocks: int) -> None:
    """Residual feed-forward blocks, as PyTorch exports them. The weights are drawn as they are written."""
    tape = ir.tape.Tape()

    def constant(name: str, *shape: int) -> ir.Value:
        draw = partial(_draw, len(tape.initializers), shape)
        return tape.initializer(ir.LazyTensor(draw, ir.DataType.FLOAT, ir.Shape(shape), name=name))

    def linear(source: ir.Value, name: str, outputs: int, inputs: int) -> ir.Value:
        operands = source, constant(f"{name}.weight", outputs, inputs), constant(f"{name}.bias", outputs)
        return tape.op("Gemm", operands, {"transB": 1}, name=name)

    stream = source = ir.val("x", ir.DataType.FLOAT, ["batch", WIDTH])
    gain = tape.initializer(ir.tensor(np.ones(WIDTH, np.float32), name="gain"))
    for block in range(blocks):
        hidden = linear(tape.op("LayerNormalization", [stream, gain]), f"{block}.up", HIDDEN, WIDTH)
        stream = tape.op("Add", [stream, linear(tape.op("Relu", [hidden]), f"{block}.down", WIDTH, HIDDEN)])
    stream.name, stream.type, stream.shape = "y", source.type, source.shape
    graph = ir.Graph([source], [stream], nodes=tape.nodes, initializers=tape.initializers, opset_imports={"": 18})
    graph.name = "big"
    ir.save(ir.Model(graph, ir_version=9), path, external_data=f"{path.name}.data")


def _draw(seed: int, shape: tuple[int, ...]) -> ir.TensorProtocol:
    return ir.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32) * shape[-1] ** -0.5)


def peak_of(command: list[str], folder: Path) -> int:
    """The most that the process and its children had resident together, mapped files included."""
    process, peak = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(x.memory_info().rss for x in (process, *process.children(recursive=True))))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.5)
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate(folder / "model.onnx", int(np.ceil(arguments.gigabytes * 1e9 / BLOCK_BYTES)))
        np.savez(folder / "data.npz", x=np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32))
        command = [
            sys.executable,
            "-m",
            "featherweight",
            "compress",
            "model.onnx",
            "--data",
            "data.npz",
            "--out",
            "out",
        ]
        peak = peak_of([*command, *options], folder)
        report = json.loads((folder / "out/report.json").read_bytes())
        print("Written:", ", ".join(sorted(file.name for file in (folder / "out").iterdir())))
    before, after = report["original"]["bytes"], report["result"]["bytes"]
    print(f"{before / 1e9:.2f} GB became {after / 1e9:.2f} GB in {report['seconds'] / 60:.1f} min:", end=" ")
    print(f"{report['speedup']:.2f}× the speed at {report['result']['score']:.1f} dB.")
    print(f"Peak memory: {peak / 1e9:.2f} GB, {peak / before:.2f} times the model's size.")


if __name__ == "__main__":
    main()
