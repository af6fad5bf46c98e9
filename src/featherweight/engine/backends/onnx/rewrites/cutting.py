"""Takes heads, neurons and channels out of a model, and gives the layers that read them their repaired weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.bundles import Site, Stretch, channel_axis, find_sites
from featherweight.engine.backends.onnx.edit import Editor, array, constant_shape, name_of, op, operand, optional_input
from featherweight.engine.backends.onnx.rewrites.attention import write_plain
from featherweight.engine.backends.onnx.tracing import traced
from featherweight.engine.backends.onnx.weights import bias_of, from_matrix, set_bias
from featherweight.engine.core.graph import unit_channels
from featherweight.engine.core.signature import Arrays


def cut(editor: Editor, arrays: Arrays) -> bool:
    """For each bundle, `name/kept` lists the units that stay. If none does, `name/bias` replaces its output."""
    sites = [site for site in find_sites(editor.model.graph) if f"{site.reader.name}/kept" in arrays]
    for site in sites:
        if len(kept := arrays[f"{site.reader.name}/kept"]):
            _narrow(editor, site, kept)
    # Last, since a bundle may end in a layer that another has just narrowed.
    for site in sites:
        if not len(arrays[f"{site.reader.name}/kept"]):
            _remove(editor, site, arrays[f"{site.reader.name}/bias"])
    return bool(sites)


def refit(editor: Editor, arrays: Arrays) -> bool:
    """`name/weights` and `name/bias` are a layer's new ones."""
    nodes = [node for node in editor.model.graph if f"{node.name}/weights" in arrays]
    for node in nodes:
        editor.set_constant(node, 1, from_matrix(node, arrays[f"{node.name}/weights"])[0])
        set_bias(editor, node, arrays[f"{node.name}/bias"])
    return bool(nodes)


def _narrow(editor: Editor, site: Site, kept: np.ndarray) -> None:
    attention, operator = site.attention, op(site.reader)
    widths = (attention.head_size, attention.head_size, attention.value_size) if attention else (1,)
    for stretch, width in zip(site.stretches, widths, strict=True):
        _narrow_stretch(editor, stretch, operator, unit_channels(kept, width))
    if site.joint:
        _narrow_joint(
            editor, site.joint, {x.part: unit_channels(kept, w) for x, w in zip(site.stretches, widths, strict=True)}
        )
    _take(editor, site.reader, 1, unit_channels(kept, widths[-1]), axis=int(operator == "Conv"))
    if attention:
        mask, last = attention.mask, attention.output.producer()
        assert last is not None
        if mask is not None and len(shape := traced(mask) or ()) > 2 and shape[-3] > 1:
            mask = editor.before(last).add("Gather", mask, editor.integers(kept.tolist()), axis=-3)
        attention.output.shape = operand(site.reader, 0).shape = None
        write_plain(editor, replace(attention, heads=len(kept), mask=mask))


def _narrow_joint(editor: Editor, joint: Stretch, kept: dict[ir.Value | None, np.ndarray]) -> None:
    """`kept` has the channels that stay of each output of the Split."""
    split = next(part.producer() for part in kept if part is not None)
    assert split is not None
    starts = np.cumsum([0, *((traced(part) or ())[-1] for part in split.outputs[:-1])])
    channels = [start + kept[part] for start, part in zip(starts, split.outputs, strict=True)]
    _narrow_stretch(editor, joint, "MatMul", np.concatenate(channels))
    split.attributes.pop("num_outputs", None)
    split.resize_inputs(2)
    split.replace_input_with(1, editor.integers(list(map(len, channels))))
    for part in split.outputs:
        part.shape = None


def _narrow_stretch(editor: Editor, stretch: Stretch, operator: str, channels: np.ndarray) -> None:
    for node in (*stretch.makers, *stretch.between):
        axis = channel_axis(operator, len(traced(node.outputs[0]) or ()))
        node.outputs[0].shape = None
        if op(node) == "Conv":
            for index in (1, 2):
                if optional_input(node, index) is not None:
                    _take(editor, node, index, channels, axis=0)
            if node in stretch.between:
                node.attributes["group"] = ir.AttrInt64("group", len(channels))
        elif op(node) != "Gather":
            for index, value in enumerate(node.inputs):
                if np.prod(constant_shape(value) or ()) > 1:
                    _take(editor, node, index, channels, axis)


def _take(editor: Editor, node: ir.Node, index: int, channels: np.ndarray, axis: int) -> None:
    editor.set_constant(node, index, array(node.inputs[index]).take(channels, axis))


def _remove(editor: Editor, site: Site, bias: np.ndarray) -> None:
    total, output = site.residual, bias_of(site.reader)[1].outputs[0]
    assert total is not None
    trailing = -1 - channel_axis(op(site.reader), len(traced(output) or ()))
    constant = editor.constant(bias.reshape(-1, *[1] * trailing), f"{name_of(site.reader)}.mean", np.float32)
    total.replace_input_with(total.inputs.index(output), constant)
