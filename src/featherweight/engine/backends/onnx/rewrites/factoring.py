"""Replaces a layer by two thin ones."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, array, name_of, op
from featherweight.engine.backends.onnx.weights import bias_of, set_bias
from featherweight.engine.core.graph import first_factor
from featherweight.engine.core.signature import Arrays


def factor(editor: Editor, arrays: Arrays) -> bool:
    """A layer's output is then its `name/mean`, plus a sum of the orthonormal columns of `name/basis`."""
    nodes = [node for node in editor.model.graph if f"{node.name}/basis" in arrays]
    for node in nodes:
        _split(editor.before(node), node, arrays[f"{node.name}/basis"], arrays[f"{node.name}/mean"])
    return bool(nodes)


def _split(editor: Editor, node: ir.Node, basis: np.ndarray, mean: np.ndarray) -> None:
    name, weights, bias = first_factor(name_of(node)), array(node.inputs[1]), bias_of(node)[0]
    is_conv = op(node) == "Conv"
    thin = np.tensordot(basis.T, weights, 1) if is_conv else weights @ basis
    settings = {key: item.value for key, item in node.attributes.items()}
    first = editor.node(op(node), node.inputs[0], editor.constant(thin, f"{name}.weight"), name=name, **settings)
    node.replace_input_with(0, first.outputs[0])
    node.attributes.clear()
    editor.set_constant(node, 1, basis.reshape(*basis.shape, *[1] * (weights.ndim - 2)) if is_conv else basis.T)
    # Centred, the channels between them use their quantizer's range well.
    set_bias(editor, node, mean)
    set_bias(editor, first, ((0 if bias is None else array(bias)) - mean) @ basis)
