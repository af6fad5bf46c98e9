"""Turns a module into a float ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir
import torch

from featherweight.engine.backends.onnx.opsets import check_opset, convert_opset
from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.exporting import export_axes, export_names
from featherweight.engine.backends.torch.exporting.export_axes import DynamicAxes, Labels
from featherweight.engine.backends.torch.exporting.export_errors import refusal, silence
from featherweight.engine.backends.torch.exporting.export_recurrent import RecurrentOperators
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.core.errors import InputError

NATIVE_OPSET = 18  # the oldest that the exporter writes


def export_module(
    module: torch.nn.Module,
    call: Call,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
    opset: int | None = None,
) -> ir.Model:
    """The module in eval mode, as a graph from the tensors of `call` to those of its result.

    Other arguments become constants. Without `dynamic_axes`, each input's first axis is free if the model allows it.
    The module is left as it was, and shares no memory with the result.
    """
    if opset is not None:
        check_opset(opset)
    if not call.tensors:
        raise InputError("Expected example inputs that hold at least one tensor, found none. Pass torch tensors.")
    if dynamic_axes is not None and not isinstance(dynamic_axes, Mapping):
        raise InputError(f"Expected dynamic_axes to be like {{'input': {{0: 'batch'}}}}, found {dynamic_axes!r}.")
    inputs = export_names.overridden(export_names.name_inputs(module, call), input_names, "input_names")
    flat = _Flat(module, call, inputs)
    with evaluating(flat), silence():
        if dynamic_axes is None:
            program = _trace_freeing_what_can_be(flat, call.tensors)
            shapes = zip(call.tensors, _traced_shapes(program), strict=True)
            free = export_axes.batch_labels([x.shape if shape and shape[0] is None else () for x, shape in shapes])
        else:
            free = [export_axes.labels_of(dynamic_axes, *end) for end in _ranks(inputs, call.tensors)]
            program = _trace_freeing_all(flat, call.tensors, free, inputs)
        outputs = export_names.overridden(flat.record.outputs, output_names, "output_names", inputs)
        export_axes.check_names(dynamic_axes or {}, inputs, outputs)
        labels = [
            export_axes.labels_of(dynamic_axes or {}, *end) for end in zip(outputs, flat.record.ranks, strict=True)
        ]
        model = _translate(program, type(module).__name__, max(opset or 0, NATIVE_OPSET))
    export_names.rename_ends(model, inputs, outputs)
    export_axes.label_axes(model, free, labels)
    # The exporter traces once more, and may fix an axis that the first trace left free.
    demanded = free if dynamic_axes else [{}] * len(free)
    for value, asked in zip([*model.graph.inputs, *model.graph.outputs], [*demanded, *labels], strict=True):
        for axis in asked:
            if value.shape is not None and isinstance(size := value.shape[axis], int):
                hint = " An output's axis is free only if the input's axis that it follows is."
                raise export_axes.FixedAxis(value.name or "", axis, size, hint if value.is_graph_output() else "")
    return model if opset is None else convert_opset(model, opset)


class _Record:
    """What tracing saw of the result. The exporter would undo a change to the module's own attributes."""

    outputs: list[str]
    ranks: list[int]


class _Flat(torch.nn.Module):
    """Tensors in and tensors out, so the exporter never meets the user's containers."""

    def __init__(self, module: torch.nn.Module, call: Call, inputs: Sequence[str]) -> None:
        super().__init__()
        self.wrapped, self.call, self.inputs, self.record = module, call, inputs, _Record()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with RecurrentOperators():
            result = self.call.with_tensors(tensors)(self.wrapped)
        outputs = tuple(tensors_in(result))
        if not outputs:
            raise InputError(f"Expected the model to return tensors, found {type(result).__name__} with none in it.")
        self.record.outputs = export_names.name_outputs(result, self.inputs)
        self.record.ranks = [output.dim() for output in outputs]
        return outputs


def _ranks(names: Sequence[str], tensors: Sequence[torch.Tensor]) -> list[tuple[str, int]]:
    return [(name, tensor.dim()) for name, tensor in zip(names, tensors, strict=True)]


def _trace(flat: _Flat, tensors: Sequence[torch.Tensor], free: Sequence[Labels]) -> torch.export.ExportedProgram:
    examples = []
    for tensor, labels in zip(tensors, free, strict=True):
        # Tracing takes a size of 1 for a constant, and one tensor given twice for one input.
        sizes = [2 if axis in labels and size == 1 else size for axis, size in enumerate(tensor.shape)]
        examples.append(tensor.detach().expand(sizes).clone(memory_format=torch.contiguous_format))
    shapes = tuple(dict.fromkeys(labels, torch.export.Dim.AUTO) for labels in free)
    try:
        return torch.export.export(flat, tuple(examples), dynamic_shapes=(shapes,), strict=False)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the user's forward can raise anything
        raise refusal(type(flat.wrapped).__name__, error) from error


def _traced_shapes(program: torch.export.ExportedProgram) -> list[list[int | None]]:
    """Of the inputs, with None for a free axis."""
    names = program.graph_signature.user_inputs
    shapes = [node.meta["val"].shape for node in program.graph.find_nodes(op="placeholder") if node.name in names]
    return [[int(x) if isinstance(x, int) or x.node.expr.is_number else None for x in shape] for shape in shapes]


def _fixed(program: torch.export.ExportedProgram, free: Sequence[Labels]) -> list[tuple[int, int]]:
    """The axes that were to be free and are not, each after the index of its input."""
    shapes = _traced_shapes(program)
    return [(index, axis) for index, labels in enumerate(free) for axis in labels if shapes[index][axis] is not None]


def _without(free: Sequence[Labels], axes: Sequence[tuple[int, int]]) -> list[Labels]:
    return [{axis: x for axis, x in labels.items() if (index, axis) not in axes} for index, labels in enumerate(free)]


def _ones(tensors: Sequence[torch.Tensor], free: Sequence[Labels]) -> list[tuple[int, int]]:
    return [(index, axis) for index, labels in enumerate(free) for axis in labels if tensors[index].shape[axis] == 1]


def _trace_freeing_all(
    flat: _Flat, tensors: Sequence[torch.Tensor], free: Sequence[Labels], names: Sequence[str]
) -> torch.export.ExportedProgram:
    try:
        program = _trace(flat, tensors, free)
    except InputError as error:
        ones = _ones(tensors, free)
        # If the example traces with these axes fixed, the fault lies with them; if not, its own error is the one.
        _trace(flat, tensors, [{}] * len(tensors))
        if not ones:
            raise
        index, axis = next((one for one in ones if _traces(flat, tensors, _without(free, [one]))), ones[0])
        raise export_axes.FixedAxis(names[index], axis, 1, f"\nAt size 2: {error}") from error
    for index, axis in _fixed(program, free):
        raise export_axes.FixedAxis(names[index], axis, tensors[index].shape[axis])
    return program


def _trace_freeing_what_can_be(flat: _Flat, tensors: Sequence[torch.Tensor]) -> torch.export.ExportedProgram:
    free = export_axes.batch_labels([tensor.shape for tensor in tensors])
    ones = _ones(tensors, free)
    # An axis of 1 may be the batch, or be broadcast over it; the first input's is the likeliest batch.
    attempts = [free, _without(free, ones[1:])] if (0, 0) in ones else []
    attempts.append(_without(free, ones))
    for index, attempt in enumerate(attempts):
        program = None if attempt in attempts[:index] else _traces(flat, tensors, attempt)
        if program is not None and not set(_fixed(program, attempt)) & set(ones):
            return program
    return _trace(flat, tensors, [{}] * len(tensors))


def _traces(
    flat: _Flat, tensors: Sequence[torch.Tensor], free: Sequence[Labels]
) -> torch.export.ExportedProgram | None:
    try:
        return _trace(flat, tensors, free)
    except InputError:
        return None


def _translate(program: torch.export.ExportedProgram, name: str, opset: int) -> ir.Model:
    try:
        exported = torch.onnx.export(program, dynamo=True, opset_version=opset, optimize=False, verbose=False)
        export_names.drop_prefix(exported.model, "wrapped.")
        exported.optimize()
    except MemoryError:
        raise
    except Exception as error:
        raise refusal(name, error) from error
    model: ir.Model = exported.model
    model.graph.name = name
    model.graph.metadata_props.clear()  # the wrapper's signature
    for value in model.graph.initializers.values():
        if value.const_value is not None:  # a view of the module's parameter, which training goes on changing
            value.const_value = ir.Tensor(value.const_value.numpy().copy(), value.const_value.dtype, name=value.name)
    return model
