"""An ONNX model in the `Format` role."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx import files
from featherweight.engine.backends.onnx.bodies import BodyLog, mark_reached, watchable_products
from featherweight.engine.backends.onnx.describe import describe
from featherweight.engine.backends.onnx.edit import Editor, name_of, remove_dead_code
from featherweight.engine.backends.onnx.forms import FORMS
from featherweight.engine.backends.onnx.halving import halve_layers
from featherweight.engine.backends.onnx.interface import signature_of
from featherweight.engine.backends.onnx.normalize import normalize
from featherweight.engine.backends.onnx.rewrites import catalogue
from featherweight.engine.backends.onnx.runtime import open_for_reading
from featherweight.engine.backends.onnx.tracing import annotate, trace_shapes, traced_shapes
from featherweight.engine.backends.onnx.writer import quantize_model
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import discard
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.placement import place
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.roles import Artifact, OptionalRewrite
from featherweight.engine.core.signature import Arrays, Signature
from featherweight.engine.core.store import TensorStore


class OnnxModel:
    def __init__(
        self,
        normalized: ir.Model,
        example: Arrays,
        scratch: Path,
        standard_ops: bool,
        forms: Sequence[str] = (),
        libraries: Sequence[Path] = (),
    ) -> None:
        """`forms` are keys of `FORMS`. `libraries` hold the kernels of custom operators."""
        self._forms, self._libraries = forms, libraries
        self._model, self._example, self._scratch, self._standard_ops = normalized, example, scratch, standard_ops

    @classmethod
    def load(
        cls,
        path: Path,
        example: Arrays,
        scratch: Path,
        *,
        standard_ops: bool = False,
        forms: Sequence[str] = (),
        libraries: Sequence[Path] = (),
    ) -> OnnxModel:
        """`example` is one batch, best with more than one row: rewrites tell axes apart by their real sizes."""
        earlier = files.weight_files(scratch)
        model = normalize(files.read_model(path)[0], scratch)
        for file in files.weight_files(scratch) - earlier - files.borrowed_files(model):
            discard(file)  # every weight in it was transposed or folded
        return cls(model, example, scratch, standard_ops, forms, libraries)

    @property
    def signature(self) -> Signature:
        return signature_of(self._model)

    @cached_property
    def graph(self) -> Graph:
        return describe(self._traced_copy(), standard_ops=self._standard_ops)

    def optional_rewrites(self) -> Sequence[OptionalRewrite]:
        return catalogue.optional_rewrites(standard_ops=self._standard_ops)

    def reached_by(self, batches: Callable[[], Iterable[Arrays]]) -> OnnxModel:
        if not watchable_products(self._model.graph):
            return self
        marked = copy.copy(self)
        marked._model = self._model.clone()
        vars(marked).pop("graph", None)
        mark_reached(marked._model, lambda tensors: self.stream(tensors, batches()))
        return marked

    def rewritten(self, rewrites: Sequence[Rewrite], store: TensorStore) -> OnnxModel:
        current = self
        for rewrite in rewrites:
            if self._standard_ops and not catalogue.is_standard(rewrite):
                raise InputError(
                    f"The plan has the rewrite {rewrite.name}, whose operator is not standard. "
                    "Leave out --standard-ops, or take the rewrite out of the plan's recipe."
                )
            model = current._traced_copy()
            if catalogue.apply_rewrite(Editor(model, self._scratch), rewrite, store):
                remove_dead_code(model)
                files.spill_weights(model, self._scratch)
                current = OnnxModel(
                    model, self._example, self._scratch, self._standard_ops, self._forms, self._libraries
                )
                if rewrite.name in catalogue.KEEP_SHAPES:
                    current._shapes = traced_shapes(model)
        return current

    def stream(self, tensors: Sequence[str], batches: Iterable[Arrays]) -> Iterator[Arrays]:
        model, batches = self._model.clone(), iter(batches)
        if (first := next(batches, None)) is None:
            return
        batches, values = chain([first], batches), {x.name: x for node in model.graph for x in node.outputs}
        inner = [values[name] for name in dict.fromkeys(tensors) if name in values and name not in first]
        log = BodyLog(model, tensors)
        if not inner and not log.outputs:
            yield from batches
            return
        model.graph.outputs[:] = inner + log.outputs
        for name in values.keys() & first.keys():
            _take_as_input(Editor(model), values[name], first[str(name)])
        inputs = [name_of(value) for value in model.graph.inputs if not value.is_initializer()]
        remove_dead_code(model)
        artifact = files.write_borrowing(model, self._scratch)
        try:
            session = open_for_reading(artifact.path, optimize=True, libraries=self._libraries)
        finally:
            artifact.delete()
        yield from ordered_map(lambda batch: batch | log.read(session.run({x: batch[x] for x in inputs})), batches)

    def write(self, plan: Plan, store: TensorStore, *, standalone: bool = True) -> Artifact:
        model = self._model.clone()
        static = {name for name in plan.weights if plan.recipe.mode(name) == "static"}
        quantize_model(model, place(self.graph, static), plan, store, self._scratch)
        halve_layers(Editor(model), plan.recipe)
        for form in self._forms:
            FORMS[form](Editor(model))
        remove_dead_code(model)
        own = files.borrowed_files(model) - files.borrowed_files(self._model)
        if not standalone:
            return replace(files.write_borrowing(model, self._scratch), side_files=tuple(own))
        apart = files.weight_bytes(self._model) > files.SINGLE_FILE_LIMIT
        artifact = files.write_standalone(model, self._scratch / f"{uuid.uuid4().hex}.onnx", apart=apart)
        for file in own:
            discard(file)
        return artifact

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return trace_shapes(self._model, self._example, self._scratch, self._libraries)

    def _traced_copy(self) -> ir.Model:
        model = self._model.clone()
        annotate(model, self._shapes)
        return model


def _take_as_input(editor: Editor, value: ir.Value, example: np.ndarray) -> None:
    given = ir.val(name_of(value), ir.DataType.from_numpy(example.dtype), [None] * example.ndim)
    value.name = editor.fresh("replaced")
    value.replace_all_uses_with(given)
    editor.model.graph.inputs.append(given)
