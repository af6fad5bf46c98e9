"""One float model, and the integers and ranges worked out for it so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from featherweight.engine.core.executor import IN_PROCESS, Batches, Executor
from featherweight.engine.core.graph import HALF_MODES, Layer, Mode
from featherweight.engine.core.observers import OBSERVERS
from featherweight.engine.core.placement import place
from featherweight.engine.core.plan import Plan, Quantizer
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.roles import Format
from featherweight.engine.core.rounding import round_to_half, round_to_nearest, round_with_feedback, weight_grid
from featherweight.engine.core.scheme import ACTIVATIONS, Grid, Scheme, activation_grid, activation_scheme
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target
from featherweight.engine.methods.calibration import Calibration
from featherweight.engine.methods.correct_bias import corrected_bias
from featherweight.engine.methods.noise import relative_noise, some_channels

# Past this a Gram matrix takes more memory than it is worth.
_WIDEST_FEEDBACK = 11_000


class Stage:
    def __init__(
        self,
        model: Format,
        rewrites: tuple[Rewrite, ...],
        batches: Batches,
        target: Target,
        store: TensorStore,
        progress: Progress,
        executor: Executor = IN_PROCESS,
    ) -> None:
        self.model, self.rewrites = model, rewrites
        self.calibration = Calibration(model, batches, progress, executor)
        self._target, self._store, self._progress = target, store, progress
        self._rounded: dict[tuple[str, Scheme, bool], str] = {}
        self._corrected: dict[tuple[str, str], str] = {}
        self._grids: dict[tuple[str, str, Scheme], Grid] = {}

    def weights(self, recipe: Recipe) -> dict[str, str]:
        """The store's key for each quantized layer. A layer keeps its integers when only its mode changes."""
        layers = [x for x in self.model.graph.layers.values() if recipe.mode(x.name) not in ("float", *HALF_MODES)]
        self._round([layer for layer in layers if self._rounding(layer, recipe) not in self._rounded], recipe)
        keys = {}
        for layer in layers:
            key = self._rounded[self._rounding(layer, recipe)]
            keys[layer.name] = self._correct(layer, recipe, key) if recipe.correct_bias and layer.observable else key
        return keys

    def adopt(self, plan: Plan) -> None:
        """Takes over the integers of a plan that an earlier run made for this model."""
        for name, key in plan.weights.items():
            layer, rounded = self.model.graph.layers[name], key
            if plan.recipe.correct_bias and layer.observable:
                arrays, bias = {x: array for x, array in self._store.get(key).items() if x != "bias"}, layer.bias()
                rounded = self._store.put(arrays if bias is None else arrays | {"bias": bias})
                self._corrected[name, rounded] = key
            self._rounded[self._rounding(layer, plan.recipe)] = rounded

    def activations(self, recipe: Recipe) -> dict[str, Quantizer]:
        graph = self.model.graph
        static = [name for name in graph.layers if recipe.mode(name) == "static"]
        placement = place(graph, set(static))
        choices = {placement.quantizer[graph.layers[name].input]: recipe.layers[name] for name in static}
        quantizers = {}
        for tensor in dict.fromkeys(placement.quantizer.values()):
            choice = choices.get(tensor)
            observer = (choice and choice.observer) or recipe.observer
            grid = self._grid(tensor, observer, bool(choice and choice.symmetric_input))
            quantizers[tensor] = Quantizer.of(grid)
        return quantizers

    def noise(self, layer: Layer, recipe: Recipe, mode: Mode) -> float:
        """Noise power over signal power in the layer's own output, if it alone were quantized that way."""
        if mode == "float":
            return 0.0
        choice = recipe.layers[layer.name]
        exact, rough = some_channels(layer.weights()), some_channels(self._rough_weights(layer, recipe, mode))
        if not layer.observable or mode in HALF_MODES:
            return float(((rough - exact) ** 2).sum() / max((exact**2).sum(), 1e-30))
        summary = self.calibration.input_of(layer)
        inputs = summary.samples
        if mode == "static":
            inputs = self._grid(layer.input, choice.observer or recipe.observer, choice.symmetric_input).simulate(
                inputs
            )
        elif mode == "dynamic":
            inputs = ACTIVATIONS.grid(*summary.sample_ranges).simulate(inputs)
        return relative_noise(summary.samples, exact, inputs, rough)

    def weight_error(self, layer: Layer, recipe: Recipe) -> float:
        """The sum of the squares of what rounding changes."""
        return float(np.square(self._rough_weights(layer, recipe, recipe.mode(layer.name)) - layer.weights()).sum())

    def _rough_weights(self, layer: Layer, recipe: Recipe, mode: Mode) -> np.ndarray:
        if mode in HALF_MODES:
            return round_to_half(layer.weights(), mode).astype(np.float32)
        alone = replace(recipe, layers={layer.name: replace(recipe.layers[layer.name], mode=mode)})
        return _dequantized(recipe.layers[layer.name].weights, self._store.get(self.weights(alone)[layer.name]))

    def _rounding(self, layer: Layer, recipe: Recipe) -> tuple[str, Scheme, bool]:
        feedback = recipe.rounding == "feedback" and layer.observable and layer.shape[2] <= _WIDEST_FEEDBACK
        return layer.name, recipe.layers[layer.name].weights, feedback

    def _round(self, layers: Sequence[Layer], recipe: Recipe) -> None:
        with_feedback = [layer for layer in layers if self._rounding(layer, recipe)[2]]
        nearest = ((layer, None) for layer in layers if not self._rounding(layer, recipe)[2])
        if not layers:
            return
        with self._progress.task("Rounding weights", len(layers)) as advance:
            for source in (nearest, self.calibration.grams(with_feedback)):
                for layer, gram in source:
                    weights, limit = layer.weights(), self._limits_pairs(layer, recipe.layers[layer.name].weights)
                    grid = weight_grid(weights, recipe.layers[layer.name].weights, limit)
                    if gram is None:
                        integers = round_to_nearest(weights, grid, limit)
                    else:
                        integers = round_with_feedback(weights, grid, gram, limit)
                    arrays = {"integers": integers, "scale": grid.scale, "zero_point": grid.zero_point}
                    bias = layer.bias()
                    key = self._store.put(arrays if bias is None else arrays | {"bias": bias})
                    self._rounded[self._rounding(layer, recipe)] = key
                    advance(1)

    def _limits_pairs(self, layer: Layer, scheme: Scheme) -> bool:
        return self._target.limits_pairs(scheme, layer.restriction is None and not layer.is_depthwise)

    def _correct(self, layer: Layer, recipe: Recipe, key: str) -> str:
        if (layer.name, key) not in self._corrected:
            arrays, mean = self._store.get(key), self.calibration.input_of(layer).mean
            rounded = _dequantized(recipe.layers[layer.name].weights, arrays)
            bias = corrected_bias(arrays.get("bias"), layer.weights(), rounded, mean)
            self._corrected[layer.name, key] = self._store.put(arrays | {"bias": bias})
        return self._corrected[layer.name, key]

    def _grid(self, tensor: str, observer: str, symmetric: bool) -> Grid:
        scheme = activation_scheme(self.calibration.histogram(tensor).low, symmetric, self._target.signed_activations)
        if (tensor, observer, scheme) not in self._grids:
            low, high = OBSERVERS[observer].choose(self.calibration.histogram(tensor), scheme)
            self._grids[tensor, observer, scheme] = activation_grid(scheme, low, high)
        return self._grids[tensor, observer, scheme]


def _dequantized(scheme: Scheme, arrays: Arrays) -> np.ndarray:
    return Grid(scheme, arrays["scale"], arrays["zero_point"]).dequantize(arrays["integers"])
