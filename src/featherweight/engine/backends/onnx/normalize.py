"""Brings the many ways of exporting a model to one form. Every later step relies on that form."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from featherweight.engine.backends.onnx import protos
from featherweight.engine.backends.onnx.bodies import hoist_carried_constants
from featherweight.engine.backends.onnx.edit import (
    Editor,
    attribute,
    op,
    operand,
    optional_input,
    reduced_axes,
    remove_dead_code,
    scalar,
)
from featherweight.engine.backends.onnx.files import spill_weights
from featherweight.engine.backends.onnx.half_precision import compute_layers_in_float32, widen_half_precision
from featherweight.engine.backends.onnx.leftovers import hold_other_weights
from featherweight.engine.backends.onnx.naming import name_layers, rename_repeats
from featherweight.engine.backends.onnx.products import respell_products
from featherweight.engine.backends.onnx.rewrites.folding import fold_constants, fold_into_products
from featherweight.engine.backends.onnx.upgrade import OLDEST_OPSET, OLDEST_UPGRADED, UPGRADED_OPSET, upgrade
from featherweight.engine.core.errors import InputError

_FOLDING_ROUNDS = 8
_LARGEST_DEFAULT = 16


def normalize(model: ir.Model, folder: Path) -> ir.Model:
    """Uses the model up. The result keeps its large constants in `folder`."""
    _inline_functions(model)
    _drop_weights_from_inputs(model)
    model.ir_version = max(model.ir_version, 7)  # before 4, every constant had to be an input
    declared = [None if value.shape is None else value.shape.copy() for value in model.graph.outputs]
    _lift_constants(model)
    spill_weights(model, folder)
    _forget_stale_shapes(model)
    model = _reloaded(model, folder)
    _lift_constants(model)
    editor = Editor(model, folder)
    if editor.opset < OLDEST_OPSET:
        upgrade(editor)
    widen_half_precision(editor)
    _drop_idle_dropout(editor)
    passes.IdentityEliminationPass()(model)
    model = _folded(model, folder)
    editor = Editor(model, folder)
    name_layers(editor)
    compute_layers_in_float32(editor)
    respell_products(editor)
    for node in list(model.graph.all_nodes()):
        if op(node) == "ReduceMean":
            _mean_to_pool(editor.before(node), node)
        elif op(node) == "AveragePool":
            _drop_idle_dilations(node)
    remove_dead_code(model)
    fold_into_products(editor)
    hold_other_weights(editor)
    remove_dead_code(model)
    spill_weights(model, folder)
    for output, shape in zip(model.graph.outputs, declared, strict=True):
        output.shape = shape  # a tensor that takes an output's place brings its own
    return model


def _inline_functions(model: ir.Model) -> None:
    """A function may name another opset than the model's only if that means the same for its operators."""
    owners: list[ir.Model | ir.Function] = [model, *model.functions.values()]
    for owner in owners:
        if "ai.onnx" in owner.opset_imports:
            owner.opset_imports[""] = owner.opset_imports.pop("ai.onnx")
        for domain, version in list(owner.opset_imports.items()):
            owner.opset_imports[domain] = model.opset_imports.setdefault(domain, version)
    model.opset_imports.setdefault("", UPGRADED_OPSET)
    passes.InlinePass()(model)


def _drop_weights_from_inputs(model: ir.Model) -> None:
    """Some exporters list every constant as an input. If only a few numbers are, they are options with defaults."""
    listed = [value.const_value for value in model.graph.inputs if value.const_value is not None]
    if model.ir_version < 4 or any(x.size > _LARGEST_DEFAULT or x.shape.rank() > 1 for x in listed):
        passes.RemoveInitializersFromInputsPass()(model)


def _folded(model: ir.Model, folder: Path) -> ir.Model:
    """Each round's constants let inference find more shapes, and those give more constants."""
    for _ in range(_FOLDING_ROUNDS):
        editor = Editor(model, folder)
        hoist_carried_constants(editor)
        changed = fold_constants(editor)
        remove_dead_code(model)
        if not changed:
            break
        spill_weights(model, folder)
        model = _reloaded(model, folder)
    return model


def _lift_constants(model: ir.Model) -> None:
    passes.NameFixPass()(model)
    rename_repeats(Editor(model))
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    passes.TopologicalSortPass()(model)


def _forget_stale_shapes(model: ir.Model) -> None:
    """Freeing an axis by editing a model's inputs leaves its old size on inner tensors, and optimizers rely on it."""
    proto = protos.to_proto(model)
    fixed = {place for place, axis in _axes(proto.graph.value_info) if axis.dim_value > 0}
    free = set()
    for place, axis in _axes(proto.graph.input):
        if axis.dim_value <= 0:
            axis.dim_param = axis.dim_param or str(place)
            free.add(axis.dim_param)
    del proto.graph.value_info[:]
    with suppress(onnx.shape_inference.InferenceError):
        proto = onnx.shape_inference.infer_shapes(proto)
    if any(place in fixed and axis.dim_param in free for place, axis in _axes(proto.graph.value_info)):
        for node in model.graph.all_nodes():
            for value in node.outputs:
                if not value.is_graph_output():
                    value.shape = None


def _axes(infos: Iterable[onnx.ValueInfoProto]) -> list[tuple[tuple[str, int], onnx.TensorShapeProto.Dimension]]:
    """Each with its tensor's name and its index."""
    return [((info.name, index), axis) for info in infos for index, axis in enumerate(info.type.tensor_type.shape.dim)]


def _reloaded(model: ir.Model, folder: Path) -> ir.Model:
    """With whatever types and shapes ONNX can infer. The weights are on disk, so this copies little."""
    proto = protos.to_proto(model)
    # Some exporters write a free axis as -1, and inference would do arithmetic with that.
    for _, axis in _axes((*proto.graph.input, *proto.graph.value_info, *proto.graph.output)):
        if axis.dim_value < 0:
            axis.ClearField("dim_value")
    if model.opset_imports[""] < OLDEST_UPGRADED:
        try:
            proto = onnx.version_converter.convert_version(proto, OLDEST_UPGRADED)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            raise InputError(
                f"The model's opset {model.opset_imports['']} cannot be upgraded ({error}). "
                f"Export it with opset {OLDEST_UPGRADED} or later."
            ) from error
    with suppress(onnx.shape_inference.InferenceError):
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    reloaded = protos.to_ir(proto)
    ir.external_data.set_base_dir(reloaded.graph, folder)
    # The free axes of the ends stay as declared, though inference renames or fixes them.
    for old, new in zip(_ends(model), _ends(reloaded), strict=True):
        new.shape = old.shape
        new.metadata_props.update(old.metadata_props)
    reloaded.metadata_props.update(model.metadata_props)
    return reloaded


def _ends(model: ir.Model) -> list[ir.Value]:
    return [*(value for value in model.graph.inputs if not value.is_initializer()), *model.graph.outputs]


def _drop_idle_dilations(node: ir.Node) -> None:
    """The integer kernel refuses dilations, even of one."""
    if set(attribute(node, "dilations", ())) == {1}:
        del node.attributes["dilations"]


def _drop_idle_dropout(editor: Editor) -> None:
    for node in list(editor.model.graph.all_nodes()):
        if op(node) == "Dropout" and not any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
            training = optional_input(node, 2)
            if training is None or scalar(training) == 0:
                editor.replace(node.outputs[0], editor.before(node).add("Identity", node.inputs[0]))
    remove_dead_code(editor.model)


def _mean_to_pool(editor: Editor, node: ir.Node) -> None:
    """A mean over an image has an integer kernel only under the name of a pool."""
    source = operand(node, 0)
    is_image = source.shape is not None and source.shape.rank() == 4 and source.dtype == ir.DataType.FLOAT
    if is_image and sorted(axis % 4 for axis in reduced_axes(node)) == [2, 3]:
        result = editor.add("GlobalAveragePool", source)
        editor.replace(node.outputs[0], result if attribute(node, "keepdims", 1) else editor.add("Flatten", result))
