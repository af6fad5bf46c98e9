"""How the time to analyse and to write a model grows with its nodes.

python -m benchmarks.long_graph [--nodes 1000]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import resolve_target
from featherweight.engine.methods.calibration import Batches
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.space import Space

# In a block, `x` is its input, `y` its output, and `#` its number.
CONVOLUTIONS = """a# = Conv <pads = [1, 1, 1, 1]> (x, first#)  b# = BatchNormalization (a#, one, zero, zero, one)
    c# = Relu (b#)  d# = Conv <pads = [1, 1, 1, 1]> (c#, second#)  e# = Add (d#, x)  y = Relu (e#)"""
TRANSFORMER = """n# = LayerNormalization (x, one, zero)
    q# = MatMul (n#, query#)  qr# = Reshape (q#, heads)  qt# = Transpose <perm = [0, 2, 1, 3]> (qr#)
    k# = MatMul (n#, key#)  kr# = Reshape (k#, heads)  kt# = Transpose <perm = [0, 2, 3, 1]> (kr#)
    v# = MatMul (n#, value#)  vr# = Reshape (v#, heads)  vt# = Transpose <perm = [0, 2, 1, 3]> (vr#)
    s# = MatMul (qt#, kt#)  p# = Softmax <axis = -1> (s#)  c# = MatMul (p#, vt#)
    ct# = Transpose <perm = [0, 2, 1, 3]> (c#)  cr# = Reshape (ct#, whole)  o# = MatMul (cr#, out#)  r# = Add (x, o#)
    m# = LayerNormalization (r#, one, zero)  u# = MatMul (m#, up#)  ub# = Add (u#, zero)  g# = Relu (ub#)
    d# = MatMul (g#, down#)  y = Add (r#, d#)"""
KINDS = {
    "Convolutions": (CONVOLUTIONS, (8, 4, 4), dict.fromkeys(("first", "second"), (8, 8, 3, 3))),
    "Transformer": (TRANSFORMER, (4, 8), dict.fromkeys(("query", "key", "value", "out", "up", "down"), (8, 8))),
}
SHARED = {"one": np.ones(8, "f"), "zero": np.zeros(8, "f"), "heads": [0, 0, 2, 4], "whole": [0, 0, 8]}


def generate(kind: str, nodes: int, path: Path) -> dict[str, np.ndarray]:
    """Returns a batch for it."""
    (block, row, weights), random = KINDS[kind], np.random.default_rng(0)
    count, tensor = round(nodes / block.count(" (")), f"float[batch, {', '.join(map(str, row))}]"
    blocks = (block.replace("#", str(i)).replace("x,", f"t{i},").replace(" x)", f" t{i})") for i in range(count))
    body = "\n".join(text.replace("y =", f"t{i + 1} =") for i, text in enumerate(blocks))
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g ({tensor} t0) => ({tensor} t{count}) {{{body}}}'
    )
    drawn = {f"{x}{i}": random.normal(0, 0.02, shape).astype("f") for i in range(count) for x, shape in weights.items()}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in (drawn | SHARED).items())
    onnx.save(model, path)
    return {"t0": random.standard_normal((2, *row), np.float32)}


def steps(path: Path, batch: dict[str, np.ndarray]) -> Iterator[str]:
    """Does each step, and then names it."""
    model, store = OnnxModel.load(path, batch, path.parent), TensorStore(path.parent / "store")
    assert model.graph.layers
    yield "Read"
    planner = Planner(model, "", Batches(1, lambda: [batch]), resolve_target(None), store, Progress())
    base = Recipe(tuple(Rewrite(option.name) for option in model.optional_rewrites()))
    recipe = Space(rescalings=("smooth",), observers=("minmax",)).first_recipe(planner.stage(base).model.graph, base)
    yield "Rewrite"
    plan = planner.plan(recipe)
    yield "Calibrate"
    planner.stage(recipe).model.write(plan, store)
    yield "Write"


def measure(kind: str, nodes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        batch, seconds = generate(kind, nodes, path := Path(folder, "model.onnx")), {}
        last = time.process_time()
        for name in steps(path, batch):
            seconds[name], last = time.process_time() - last, time.process_time()
    return seconds | {"All": sum(seconds.values())}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--nodes", type=int, default=1000)
    nodes = arguments.parse_args().nodes
    print("| Graph | Nodes | Read | Rewrite | Calibrate | Write | All |\n|---|" + "---:|" * 6)
    for kind in KINDS:
        measure(kind, 50)  # imports would count against the short graph
        before, long, after = (measure(kind, count) for count in (nodes, 10 * nodes, nodes))
        short = {name: (before[name] + after[name]) / 2 for name in long}
        print(f"| {kind} | {nodes:,} |", " | ".join(f"{x:.1f} s" for x in short.values()), "|")
        print(f"| | {10 * nodes:,} |", " | ".join(f"{long[x] / short[x]:.1f}×" for x in long), "|", flush=True)


if __name__ == "__main__":
    main()
