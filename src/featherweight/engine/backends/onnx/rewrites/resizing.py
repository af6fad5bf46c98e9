"""Shrinks the image that a convolutional network sees."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, operand
from featherweight.engine.backends.onnx.pictures import find_picture
from featherweight.engine.backends.onnx.tracing import traced
from featherweight.engine.core.signature import Arrays


def resize_image(editor: Editor, shares: Arrays) -> bool:
    """Each side goes to its share, rounded to the network's stride. The model's inputs stay as they are."""
    graph = editor.model.graph
    if (picture := find_picture(graph)) is None or picture.name not in shares:
        return False
    first = next(node for node in graph if node.name == picture.layer)
    image, steps = operand(first, 0), shares[picture.name] / picture.stride
    sizes = editor.before(first).add("Cast", editor.add("Shape", image), to=int(ir.DataType.FLOAT))
    cells = editor.add("Round", editor.add("Mul", sizes, editor.constant([1, 1, *steps], "share", np.float32)))
    cells = editor.add("Max", cells, editor.constant(1, "one", np.float32))
    whole = editor.add("Cast", cells, to=int(ir.DataType.INT64))
    sizes = editor.add("Mul", whole, editor.integers([1, 1, picture.stride, picture.stride]))
    smaller = editor.add("Resize", image, None, None, sizes, mode="linear")
    first.replace_input_with(0, smaller)
    stale = {smaller}
    for node in graph:
        if stale.intersection(node.inputs):
            stale.update(node.outputs)
    for value in stale.difference(graph.outputs):
        value.shape = None
    # The runtime keeps channels last only where it knows a tensor's rank.
    smaller.dtype, smaller.shape = ir.DataType.FLOAT, ir.Shape([None, (traced(image) or ())[1], None, None])
    return True
