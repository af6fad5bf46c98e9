"""Joins the matrix products that read one input, such as an attention's Q, K and V, into one wider product."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, array, name_of, op
from featherweight.engine.backends.onnx.weights import bias_of, is_product


def merge_products(editor: Editor, spared: Collection[str]) -> bool:
    by_input: dict[ir.Value | None, list[ir.Node]] = defaultdict(list)
    for node in editor.model.graph:
        if op(node) == "MatMul" and is_product(node) and node.name not in spared:
            by_input[node.inputs[0]].append(node)
    groups = [nodes for nodes in by_input.values() if len(nodes) > 1]
    for nodes in groups:
        _merge(editor.before(nodes[0]), nodes)
    return bool(groups)


def _merge(editor: Editor, nodes: list[ir.Node]) -> None:
    weights = [array(node.inputs[1]) for node in nodes]
    biases, ends = zip(*map(bias_of, nodes), strict=True)
    name = editor.fresh(_joint_name([name_of(node) for node in nodes]))
    result = editor.add("MatMul", nodes[0].inputs[0], editor.constant(np.hstack(weights), f"{name}.weight"), name=name)
    widths = [matrix.shape[1] for matrix in weights]
    if any(bias is not None for bias in biases):
        parts = [np.zeros(width) if bias is None else array(bias) for bias, width in zip(biases, widths, strict=True)]
        result = editor.add("Add", result, editor.constant(np.hstack(parts), f"{name}.bias", np.float32))
    split = editor.node("Split", result, editor.integers(widths), outputs=len(nodes), axis=-1)
    for end, part in zip(ends, split.outputs, strict=True):
        editor.replace(end.outputs[0], part)


def _joint_name(names: list[str]) -> str:
    """block.q and block.k become block.q+k"""
    shared = os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)
    cut = max(shared.rfind("."), shared.rfind("/")) + 1
    return shared[:cut] + "+".join(name[cut:] for name in names)
