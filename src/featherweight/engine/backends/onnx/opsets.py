"""Moves a model to another opset. ONNX's own converter has no way down for Split, LayerNormalization and others."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import cache

import onnx
import onnx_ir as ir
import onnxruntime as ort

from featherweight.engine.backends.onnx.edit import Editor, attribute, op, optional_input, remove_dead_code
from featherweight.engine.backends.onnx.older_forms import OLDER_FORMS
from featherweight.engine.backends.onnx.runtime import session_options
from featherweight.engine.backends.onnx.upgrade import OLDEST_OPSET
from featherweight.engine.core.errors import InputError

_log = logging.getLogger("featherweight")
# The version at which an operator changed its meaning, or its inputs' meaning, in a way that no schema shows.
_CHANGED_MEANING = {"RoiAlign": 16, "GridSample": 20, "DFT": 20, "GroupNormalization": 21}
# The version that first allowed a value of an attribute.
_NEW_VALUES = {"max": 18, "min": 18, "wrap": 19, "half_pixel_symmetric": 19}
_CHOICES = ("reduction", "mode", "coordinate_transformation_mode")


def check_opset(opset: int) -> None:
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= _newest_opset():
        raise InputError(
            f"Expected an opset from {OLDEST_OPSET}, the first with per-channel quantization, to {_newest_opset()}, "
            f"the last that the installed ONNX Runtime loads, found {opset!r}."
        )


def convert_opset(model: ir.Model, opset: int) -> ir.Model:
    """Uses the model up. If some operator needs a newer opset, the oldest that works is taken, with a warning.

    Nodes of other domains are kept as they are.
    """
    check_opset(opset)
    current = model.opset_imports.get("", opset)
    if opset > current:
        from onnxscript import version_converter

        version_converter.convert_version(model, opset, fallback=True)
    elif opset < current:
        _lower(model, opset, current)
    reached = model.opset_imports.setdefault("", opset)
    if reached < opset:
        raise InputError(f"The model cannot be moved from opset {current} to {opset}. Ask for opset {current}.")
    model.ir_version = max(8, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", reached)]))
    return model


def _lower(model: ir.Model, wanted: int, current: int) -> None:
    nodes = [node for node in model.graph.all_nodes() if node.domain in ("", "ai.onnx")]
    oldest = {node: _oldest(node, wanted, current) for node in nodes}
    reached = max(oldest.values(), default=wanted)
    if reached > wanted:
        operators = ", ".join(sorted({node.op_type for node in nodes if oldest[node] == reached}))
        _log.warning("Writing opset %d, since opset %d cannot express the model's %s.", reached, wanted, operators)
    editor = Editor(model)
    for node in nodes:
        node.version = None
        if (form := OLDER_FORMS.get(op(node))) and reached < form.before <= current:
            form.write(editor.before(node), node)
        if schema := _schema(node.op_type, reached):
            for name in set(node.attributes) - set(schema.attributes):
                del node.attributes[name]
    model.opset_imports[""] = reached
    remove_dead_code(model)


def _oldest(node: ir.Node, wanted: int, current: int) -> int:
    version = current
    while version > wanted and _fits(node, version - 1, current):
        version -= 1
    return version


def _fits(node: ir.Node, version: int, current: int) -> bool:
    old, new = _schema(node.op_type, version), _schema(node.op_type, current)
    if old is not None and not _allows_types(old, node):
        return False
    if (form := OLDER_FORMS.get(op(node))) and version < form.before <= current:
        return form.applies(node)
    if old is None or new is None or version < _CHANGED_MEANING.get(node.op_type, 0) <= current:
        return False
    if any(version < _NEW_VALUES.get(attribute(node, name), 0) for name in _CHOICES):
        return False
    if any(optional_input(node, index) is not None for index in range(len(old.inputs), len(new.inputs))):
        return False
    return all(_is_default(node, name, new) for name in set(node.attributes) - set(old.attributes))


def _is_default(node: ir.Node, name: str, schema: onnx.defs.OpSchema) -> bool:
    value = attribute(node, name)
    if name == "dilations":
        return set(value) == {1}
    default = schema.attributes[name].default_value
    return bool(default.type) and ir.serde.deserialize_attribute(default).value == value


def _allows_types(schema: onnx.defs.OpSchema, node: ir.Node) -> bool:
    ends = [*zip(schema.inputs, node.inputs, strict=False), *zip(schema.outputs, node.outputs, strict=False)]
    for formal, value in ends:
        if value is not None and isinstance(value.type, ir.TensorType):
            if f"tensor({value.type.dtype.name.lower()})" not in formal.types:
                return False
        elif value is not None and value.type is not None and all(x.startswith("tensor") for x in formal.types):
            return False
    return True


@cache
def _schema(operator: str, version: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(operator, version)
    except onnx.defs.SchemaError:
        return None


@cache
def _newest_opset() -> int:
    """ONNX is often ahead of the runtime, which tells its limit only by refusing a model."""
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
    for version in range(onnx.defs.onnx_opset_version(), OLDEST_OPSET, -1):
        with suppress(Exception):  # the runtime's exceptions share no base class
            model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", version)])
            ort.InferenceSession(model.SerializeToString(), session_options(), providers=["CPUExecutionProvider"])
            return version
    return OLDEST_OPSET
