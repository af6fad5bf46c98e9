"""An ONNX model that offers only the forms that OpenVINO runs well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.backends.onnx.rewrites import catalogue
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import Graph, Layer
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.store import TensorStore


class OpenVinoModel(OnnxModel):
    """It has no dynamic layers, which OpenVINO multiplies in float32, and none of ONNX Runtime's own operators."""

    @classmethod
    def of(cls, model: OnnxModel) -> OpenVinoModel:
        twin = cls(model._model, model._example, model._scratch, True, model._forms)
        if "_shapes" in vars(model):  # finding them again would take a run
            twin._shapes = model._shapes
        return twin

    @cached_property
    def graph(self) -> Graph:
        graph = super().graph
        return replace(graph, layers={name: _static_only(layer) for name, layer in graph.layers.items()})

    def rewritten(self, rewrites: Sequence[Rewrite], store: TensorStore) -> OpenVinoModel:
        model = super().rewritten(rewrites, store)
        return self if model is self else self.of(model)


def check_recipe(recipe: Recipe) -> None:
    unfit = {rewrite.name for rewrite in recipe.rewrites if not catalogue.is_standard(rewrite)}
    if any(choice.mode == "dynamic" for choice in recipe.layers.values()):
        unfit.add("dynamic int8")
    if unfit:
        raise InputError(
            f"The plan was made for ONNX Runtime: it has {', '.join(sorted(unfit))}. "
            "Leave --plan out to search for OpenVINO, or leave --runtime out."
        )


def _static_only(layer: Layer) -> Layer:
    modes = tuple(mode for mode in layer.modes if mode != "dynamic")
    if modes[0] != "weight_only" or layer.kind == "embedding":
        return replace(layer, modes=modes)
    reason = "for OpenVINO, only convolutions and matrix products whose ranges were observed become static int8"
    return replace(layer, modes=modes, restriction=reason)
