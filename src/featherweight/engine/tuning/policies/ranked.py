"""Policies that rank the layers without scoring, and then move them to float in that order."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from featherweight.engine.core.graph import INTEGER_MODES, Mode
from featherweight.engine.tuning.policies.attempts import Attempts
from featherweight.engine.tuning.sensitivity import measure_harms


def by_layer_error(attempts: Attempts) -> None:
    """The noise on each layer's own output."""
    start, stage = attempts.start, attempts.stage
    _fall_back(attempts, lambda: {name: stage.noise(x, start, start.mode(name)) for name, x in attempts.layers.items()})


def by_output_error(attempts: Attempts) -> None:
    """The noise that each layer alone puts on the model's outputs."""
    _fall_back(attempts, lambda: _output_noise(attempts, {}))


def by_curvature(attempts: Attempts) -> None:
    """HAWQ-V2: the mean of the Hessian's diagonal for a layer's weights, times the square of their rounding error.

    Without a loss of the user's, the loss is the squared change of the outputs. Rounding errors are then themselves
    the random directions of Hutchinson's estimate, so the product is the output noise of rounding those weights alone.
    """

    def products() -> Mapping[str, float]:
        if (curvature := attempts.space.strategy.curvature) is None:
            integer = [name for name in attempts.layers if attempts.start.mode(name) in INTEGER_MODES]
            return _output_noise(attempts, {x: "weight_only" for x in integer if "weight_only" in attempts.modes(x)})
        traces = curvature()
        return {
            name: max((abs(traces.get(source, 0.0)) for source in layer.source_names), default=0.0)
            * attempts.stage.weight_error(layer, attempts.start)
            for name, layer in attempts.layers.items()
        }

    _fall_back(attempts, products)


def _output_noise(attempts: Attempts, modes: Mapping[str, Mode]) -> dict[str, float]:
    recipe = attempts.start.with_modes(modes)
    harms = measure_harms(attempts.bench, recipe, attempts.space.strategy.rows)
    return {name: by_mode[recipe.mode(name)] for name, by_mode in harms.items()}


def _fall_back(attempts: Attempts, measure: Callable[[], Mapping[str, float]]) -> None:
    if (candidate := attempts.step_back({})) and not candidate.passed and not attempts.done:
        errors = measure()
        attempts.fall_back_in_turn(sorted(errors, key=lambda name: -errors[name]))
