"""Tiny models and their data."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

FEATURES, HIDDEN, CLASSES = 32, 96, 4
LAYERS = ("encoder", "middle", "head")


def tensor(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def save(path: Path, nodes, inputs, outputs, constants) -> Path:
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "tiny", inputs, outputs, initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def classifier(path: Path, *, seed=0, batch="batch", names=("x", "logits"), classes=CLASSES, layers=LAYERS) -> Path:
    random, sizes = np.random.default_rng(seed), (FEATURES, HIDDEN, HIDDEN, classes)
    nodes, constants, value = [], {}, names[0]
    for index, layer in enumerate(layers):
        weights, result = f"w{index}", names[1] if index == 2 else f"hidden{index}"
        constants[weights] = random.normal(0, sizes[index] ** -0.5, sizes[index : index + 2]).astype(np.float32)
        nodes.append(helper.make_node("MatMul", [value, weights], [result], name=layer))
        if index < 2:
            nodes.append(helper.make_node("Relu", [result], [value := f"active{index}"]))
    return save(path, nodes, [tensor(names[0], [batch, FEATURES])], [tensor(names[1], [batch, classes])], constants)


def text_model(path: Path) -> Path:
    """An embedding, a mask and two products of one input, with free batch and token axes."""
    random = np.random.default_rng(0)
    shapes = {"table": (300, 32), "wq": (32, 32), "wk": (32, 32)}
    constants = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["embedded"], name="embedding"),
        helper.make_node("MatMul", ["embedded", "wq"], ["q"], name="query"),
        helper.make_node("MatMul", ["embedded", "wk"], ["k"], name="key"),
        helper.make_node("Mul", ["q", "k"], ["mixed"]),
        helper.make_node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        helper.make_node("Einsum", ["mask", "mixed"], ["pooled"], equation="bt,btc->bc"),
    ]
    inputs = [tensor(name, ["batch", "tokens"], TensorProto.INT64) for name in ("input_ids", "attention_mask")]
    return save(path, nodes, inputs, [tensor("pooled", ["batch", 32])], constants)


def picky_model(path: Path) -> Path:
    """Its second axis is declared free, but it runs only if that is 7 long."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], name="only")]
    constants = {"w": np.ones((7, 3), np.float32)}
    return save(path, nodes, [tensor("x", ["batch", "width"])], [tensor("y", ["batch", 3])], constants)


def run(model: Path, x: np.ndarray) -> np.ndarray:
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"x": x})[0]


def labelled_rows(path: Path, model: Path, rows: int = 200) -> Path:
    """The rows that the model is surest of, labelled with its answers, so that rounding flips none."""
    x = np.random.default_rng(1).normal(size=(3 * rows, FEATURES)).astype(np.float32)
    logits = run(model, x)
    ranked = np.sort(logits)
    surest = np.sort(np.argsort(ranked[:, -2] - ranked[:, -1])[:rows])
    np.savez(path, x=x[surest], label=logits.argmax(1)[surest])
    return path
