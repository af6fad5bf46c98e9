"""Where a model file's bytes go."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import onnx_ir as ir

from featherweight.engine.backends.onnx.files import read_model


def stored_sizes(path: Path) -> dict[tuple[str, str], list[int]]:
    """Each constant's bytes, by the operator that applies it to data (past any that only unpack it) and its type."""
    model = read_model(path)[0]
    stored = {value: value.const_value for graph in model.graphs() for value in graph.initializers.values()}
    constant = set(stored)
    for node in model.graph.all_nodes():
        if node.op_type == "Constant":
            stored[node.outputs[0]] = ir.convenience.get_const_tensor(node.outputs[0])
        if constant.issuperset(value for value in node.inputs if value is not None) and node.op_type != "If":
            constant.update(node.outputs)

    def reader(value: ir.Value) -> str:
        while consumers := value.consumers():
            value = consumers[0].outputs[0]
            if value not in constant:
                return consumers[0].op_type
        return "no operator"

    sizes = defaultdict(list)
    for value, tensor in stored.items():
        if tensor is not None and tensor.dtype != ir.DataType.STRING:
            sizes[reader(value), str(tensor.dtype.numpy())].append(tensor.nbytes)
    return sizes
