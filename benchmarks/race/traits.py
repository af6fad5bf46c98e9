"""What an expert would read off a graph before choosing settings."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx

NORMS = {"LayerNormalization", "RMSNormalization"}


@dataclass(frozen=True)
class Traits:
    transformer: bool
    convolutions: bool
    heads: int = 0
    hidden: int = 0
    """Zero, like `heads`, if the graph does not say."""
    subgraphs: bool = False


def read_traits(path: Path) -> Traits:
    model = onnx.load(path, load_external_data=False)
    nodes = model.graph.node
    ops = {node.op_type for node in nodes}
    subgraphs = bool(ops & {"If", "Loop", "Scan"})
    if not ("Softmax" in ops and ops & NORMS):
        return Traits(transformer=False, convolutions="Conv" in ops, subgraphs=subgraphs)
    values = model.graph.value_info or onnx.shape_inference.infer_shapes(model).graph.value_info
    shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}
    shapes |= {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    scores = [shapes.get(node.input[0], []) for node in nodes if node.op_type == "Softmax"]
    scales = [shapes.get(node.input[1], []) for node in nodes if node.op_type in NORMS]
    heads = next((shape[1] for shape in scores if len(shape) == 4), 0)
    hidden = next((shape[-1] for shape in scales if shape), 0)
    return Traits(True, "Conv" in ops, *((heads, hidden) if heads and hidden else ()), subgraphs=subgraphs)
