"""A decoder's graph without its parameters, so that writing a candidate copies no float weights."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, name_of, op, operand, remove_dead_code
from featherweight.engine.backends.onnx.files import weight_bytes, write_standalone
from featherweight.engine.backends.onnx.language.few_bits import StoredMatrix, uses_of
from featherweight.engine.core.grouped import Grouped
from featherweight.engine.core.roles import Artifact

# One file takes several copies of its weights in memory to write.
_LARGEST_JOINED = 200_000_000


@dataclass(frozen=True)
class Skeleton:
    path: Path
    """Of a model whose parameters are among its inputs."""
    parameters: frozenset[str]
    packable: frozenset[str]
    """Those that are only multiplied by, or looked up in."""

    @classmethod
    def save(cls, model: ir.Model, path: Path, parameters: Collection[str]) -> Skeleton:
        _share_keys(model)
        remove_dead_code(model)
        model.graph.metadata_props.clear()
        for node in model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, which are large and name the user's folders
            for value in filter(None, (*node.inputs, *node.outputs)):
                value.metadata_props.clear()
        found = [value for value in model.graph.inputs if value.name in parameters]
        ir.save(model, path)
        return cls(path, frozenset(map(name_of, found)), frozenset(name_of(x) for x in found if uses_of(x)))

    def write(
        self,
        path: Path,
        floats: Callable[[str], np.ndarray],
        packed: Mapping[str, Callable[[], Grouped]],
        about: Mapping[str, object],
        *,
        rounds_inputs: bool = True,
    ) -> Artifact:
        """Both `floats` and `packed` go by a parameter's name. `about` is for generate.py."""
        model = ir.load(self.path)
        editor, graph = Editor(model), model.graph
        for value in [value for value in graph.inputs if value.name in self.parameters]:
            name = name_of(value)
            if name in packed:
                StoredMatrix(editor, name, packed[name](), rounds_inputs=rounds_inputs).replace(value)
            graph.inputs.remove(value)
            if name not in packed:
                value.const_value = ir.tensor(floats(name), name=name)
                graph.register_initializer(value)
        remove_dead_code(model)
        model.metadata_props["generation"] = json.dumps(about)
        return write_standalone(model, path, apart=weight_bytes(model) > _LARGEST_JOINED)


def detach_parameters(model: ir.Model, names: Mapping[str, str]) -> None:
    """Turns those initializers into inputs with the new names. Several may become one."""
    inputs: dict[str, ir.Value] = {}
    for old, new in names.items():
        if (value := model.graph.initializers.pop(old, None)) is not None and value.uses():
            if new not in inputs:
                inputs[new] = ir.val(new, value.dtype, value.shape)
            value.replace_all_uses_with(inputs[new])
    model.graph.inputs.extend(inputs.values())


def _share_keys(model: ir.Model) -> None:
    """The exporter copies each key head for every query head that shares it, at each step. Attention needs no copy."""
    for node in model.graph:
        if op(node) == "Attention" and not attribute(node, "kv_num_heads"):
            keys, values = (_before_repeat(operand(node, index)) for index in (1, 2))
            if keys is not None and values is not None:
                node.replace_input_with(1, keys)
                node.replace_input_with(2, values)


def _before_repeat(value: ir.Value) -> ir.Value | None:
    for operator in ("Reshape", "Expand", "Unsqueeze"):
        if (node := value.producer()) is None or op(node) != operator:
            return None
        value = operand(node, 0)
    assert node is not None
    axes = ir.convenience.get_const_tensor(operand(node, 1))
    return value if axes is not None and axes.numpy().tolist() == [2] else None
