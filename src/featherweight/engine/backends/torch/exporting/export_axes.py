"""Which axes of an export are free, and what they are called."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from featherweight.engine.backends.torch.exporting.export_names import distinct
from featherweight.engine.core.errors import InputError

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]
Labels = dict[int, str]


class FixedAxis(InputError):
    def __init__(self, name: str, axis: int, size: int, detail: str = "") -> None:
        super().__init__(
            f"Axis {axis} of {name!r} should be free, but the model fixes it at {size}. Leave it out of the free axes, "
            f"or remove what depends on its size, such as a reshape to a constant or a Python loop over it.{detail}"
        )
        self.name, self.axis, self.size = name, axis, size


def labels_of(dynamic_axes: DynamicAxes, name: str, rank: int) -> Labels:
    asked = dynamic_axes.get(name, {})
    if not isinstance(asked, Mapping | list | tuple) or not all(isinstance(axis, int) for axis in asked):
        raise InputError(f"Expected dynamic_axes[{name!r}] to be like {{0: 'batch'}} or [0], found {asked!r}.")
    if outside := [axis for axis in asked if not -rank <= axis < rank]:
        raise InputError(f"dynamic_axes names axis {outside[0]} of {name!r}, which has {rank} axes, counted from 0.")
    if isinstance(asked, Mapping):
        return {axis % rank: str(label) for axis, label in asked.items()}
    return {axis % rank: f"{name}_axis_{axis % rank}" for axis in asked}


def check_names(dynamic_axes: DynamicAxes, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    if unknown := [name for name in dynamic_axes if name not in (*inputs, *outputs)]:
        raise InputError(
            f"dynamic_axes names {unknown[0]!r}, but the inputs are {list(inputs)} and the outputs {list(outputs)}. "
            "Use one of those, or set input_names and output_names."
        )


def batch_labels(shapes: Sequence[Sequence[int]]) -> list[Labels]:
    """First axes that differ in the example cannot share a label."""
    sizes = list(dict.fromkeys(shape[0] for shape in shapes if shape))
    labels = dict(zip(sizes, distinct(["batch"] * len(sizes)), strict=True))
    return [{0: labels[shape[0]]} if shape else {} for shape in shapes]


def label_axes(model: ir.Model, inputs: Sequence[Labels], outputs: Sequence[Labels]) -> None:
    """Replaces the exporter's symbols, also inside sizes such as `2*s7`."""
    graph = model.graph
    ends = list(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))
    symbols: dict[str, str] = {}
    for value, labels in ends:
        for axis, label in labels.items():
            if value.shape is not None and not isinstance(value.shape[axis], int):
                symbols.setdefault(str(value.shape[axis]), label)

    def renamed(size: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(size, int) or size.value is None:
            return size if isinstance(size, int) else None
        if size.value.isdigit():  # a symbol that the model turned out to fix
            return int(size.value)
        return symbols.get(size.value) or re.sub(r"\w+", lambda word: symbols.get(word[0], word[0]), size.value)

    for value in (*graph.inputs, *(output for node in graph.all_nodes() for output in node.outputs)):
        if value.shape is not None:
            value.shape = ir.Shape([renamed(size) for size in value.shape])
    for value, labels in ends:
        if value.shape is not None:
            sizes = enumerate(value.shape)
            value.shape = ir.Shape([size if isinstance(size, int) else labels.get(axis, size) for axis, size in sizes])
