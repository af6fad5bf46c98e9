"""What must hold of a random graph, and of the models that are written from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import featherweight
from benchmarks.graph_kinds.generate import RandomGraph, every_graph, random_graph
from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import resolve_target
from featherweight.engine.methods.calibration import Batches
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.space import Space

Arrays = dict[str, np.ndarray]

EXACT_DB, INT8_DB = 80, 20
# With every layer in int8 a graph may be noisier than that. The search must then find a model that is not.
UNSEARCHED_DB = 12
# Float16 rounds after each node, and in a quantized part one flipped rounding is a whole step.
ROUNDED_DB = 35
INTEGER_SHARE = 0.9
_MODES: tuple[tuple[Mode, ...], ...] = (("static", "dynamic", "weight_only"), ("dynamic", "static", "weight_only"))
_FLOAT_KERNELS = {"Conv", "FusedConv", "ConvTranspose", "MatMul", "FusedMatMul", "Gemm", "FusedGemm", "Einsum"}
_FLOAT_KERNELS |= {"LSTM", "GRU", "RNN"}
_LARGE = 512


@dataclass(frozen=True)
class Outcome:
    sqnr_db: float
    is_unchanged: bool = False


def check_recipe(seed: int, folder: Path) -> Outcome:
    """Quantizes every layer, with methods that the seed chooses and no search to hide a fault."""
    graph, rng = random_graph(seed), np.random.default_rng(seed)
    judge, size = _Judge(graph, folder), graph.sizes.get("batch", 2)
    batches = _batches(graph.rows(24 if size == 1 else 48, 0), size)
    model, store = OnnxModel.load(judge.source, batches[0], folder), TensorStore(folder / "store")
    planner = Planner(model, "", Batches(len(batches), lambda: batches), resolve_target(None), store, Progress())

    def written(recipe: Recipe) -> Path:
        return planner.stage(recipe).model.write(planner.plan(recipe), store).path

    base = Recipe(tuple(Rewrite(option.name) for option in model.optional_rewrites() if rng.random() < 0.25))
    recipe = Space(_MODES[rng.integers(2)], observers=("minmax",)).first_recipe(planner.stage(base).model.graph, base)
    recipe = replace(
        recipe,
        rescaling=("none", "none", "equalize", "smooth")[rng.integers(4)],
        rounding="feedback" if rng.random() < 0.1 else "nearest",
        correct_bias=rng.random() < 0.3,
    )
    in_float, is_quantized = written(replace(recipe, layers={})), "quantized_before" in graph.settings.kinds
    if is_quantized:  # the optimizer rounds a float layer between two quantizers, or not, by its spelling
        _Judge(graph, folder, optimize=False).require(in_float, ROUNDED_DB, "in float")
        judge.require(in_float, INT8_DB, "in float")
    else:
        judge.require(in_float, ROUNDED_DB if graph.settings.dtype is np.float16 else EXACT_DB, "in float")
    sqnr = judge.require(path := written(recipe), UNSEARCHED_DB, "in int8")
    assert (share := _integer_share(path)) >= INTEGER_SHARE, f"only {share:.0%} of the weights are integers"
    assert (left := judge.float_kernels()) <= graph.settings.float_kernels, f"{left} layers run in float"
    return Outcome(sqnr)


def check_compress(seed: int, folder: Path) -> Outcome:
    """Through the whole program, for size."""
    graph = random_graph(seed)
    judge = _Judge(graph, folder)
    options = {"metric": "sqnr", "min_score": INT8_DB + 3, "goal": "size", "threads": 1}
    result = featherweight.compress(judge.source, graph.rows(128, 0), out=folder / "out", **options)
    sqnr = judge.require(folder / "out/model.onnx", INT8_DB, "after compress")
    return Outcome(sqnr, not result.report.compressed)


class _Judge:
    """Runs models in plain ONNX Runtime, on rows and at sizes that nothing was calibrated on."""

    def __init__(self, graph: RandomGraph, folder: Path, *, optimize: bool = True) -> None:
        self._optimize = optimize
        self._graph, self.source, self._optimized = graph, folder / "source.onnx", folder / "optimized.onnx"
        onnx.save(graph.proto, self.source)
        self._batches = [
            batch
            for seed, (size, steps) in enumerate(((1, 6), (2, 3), (3, 9)), 1)
            for batch in _batches(graph.rows(12, seed, steps), graph.sizes.get("batch", size))
        ]
        self._inputs, self._expected = self._run(self.source)
        assert all(np.isfinite(values).all() for values in self._expected), "the generated model overflows"

    def require(self, path: Path, least_db: float, stage: str) -> float:
        written, source = onnx.load(path), self._graph.proto
        onnx.checker.check_model(written, full_check=True)
        inputs, found = self._run(path)
        assert inputs == self._inputs, f"{stage}, the inputs are {inputs}"
        declared = {value.name: value for value in source.graph.input}
        assert all(value == declared[value.name] for value in written.graph.input), f"{stage}, an input changed"
        assert list(written.graph.output) == list(source.graph.output), f"{stage}, the outputs changed"
        assert (written.metadata_props, written.doc_string) == (source.metadata_props, source.doc_string)
        sqnr = min(_sqnr_db(*pair) for pair in zip(self._expected, found, strict=True))
        assert sqnr >= least_db, f"{stage}, {sqnr:.1f} dB"
        return sqnr

    def float_kernels(self) -> int:
        """Those that read weights, in the model that was last run, as the runtime's optimizer left it."""
        graphs = list(every_graph(onnx.load(self._optimized).graph))
        weights = {tensor.name for graph in graphs for tensor in graph.initializer}
        nodes = [node for graph in graphs for node in graph.node]
        weights |= {node.output[0] for node in nodes if node.op_type == "DequantizeLinear" and node.input[0] in weights}
        return sum(node.op_type in _FLOAT_KERNELS and not weights.isdisjoint(node.input[:2]) for node in nodes)

    def _run(self, path: Path) -> tuple[list[str], list[np.ndarray]]:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        if not self._optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = str(self._optimized)
        session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        # An input that has a default is given another value once.
        given = {"gain": np.array([0.7], self._graph.settings.dtype)} if "gain" in self._graph.settings.inputs else {}
        runs = [session.run(None, batch) for batch in (*self._batches, self._batches[0] | given)]
        outputs = [np.concatenate([np.ravel(part) for part in parts]) for parts in zip(*runs, strict=True)]
        return [value.name for value in session.get_inputs()], outputs


def _batches(rows: Arrays, size: int) -> Sequence[Arrays]:
    return [{name: x[start : start + size] for name, x in rows.items()} for start in range(0, len(rows["x"]), size)]


def _sqnr_db(expected: np.ndarray, found: np.ndarray) -> float:
    if (expected.shape, expected.dtype) != (found.shape, found.dtype) or not np.isfinite(found).all():
        return -math.inf
    signal, noise = (np.square(x, dtype=np.float64).sum() for x in (expected, expected.astype(np.float64) - found))
    return 10 * math.log10((signal + 1e-30) / (noise + 1e-30))


def _integer_share(path: Path) -> float:
    tensors = [tensor for graph in every_graph(onnx.load(path).graph) for tensor in graph.initializer]
    sizes = [(size, x.data_type in (x.INT8, x.UINT8)) for x in tensors if (size := math.prod(x.dims)) >= _LARGE]
    return 1 - sum(size for size, is_integer in sizes if not is_integer) / max(sum(size for size, _ in sizes), 1)
