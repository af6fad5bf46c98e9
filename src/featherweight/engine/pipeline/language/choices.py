"""What each layer may become, under the user's options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from featherweight.engine.core.decoder import Decoder
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.pipeline.language.options import for_table, is_writable
from featherweight.engine.tuning.space import Space


def layer_options(
    decoder: Decoder, schemes: Sequence[Scheme | None], space: Space, recipe: Recipe | None
) -> tuple[dict[str, list[Scheme | None]], dict[str, str]]:
    """The options of the layers that have any, and why each other stays in float."""
    layers, options, reasons = decoder.layers, {}, {}
    _check(layers, space, recipe)
    for name, layer in layers.items():
        if rule := space.rule_for(layer):
            reasons[name] = f"asked for by {rule.source}"
        elif recipe and recipe.mode(name) == "float":
            reasons[name] = "the given plan says so"
        else:
            own = [recipe.layers[name].weights] if recipe else schemes
            options[name] = list(dict.fromkeys(map(for_table, own) if name in decoder.stages[0].tables else own))
    return options, reasons


def _check(layers: Mapping[str, Layer], space: Space, recipe: Recipe | None) -> None:
    for rule in space.rules:
        if not any(map(rule.matches, layers.values())):
            raise InputError(f"{rule.source} matches no layer. They are named like {', '.join(list(layers)[:3])}.")
    for name, choice in recipe.layers.items() if recipe else ():
        if choice.mode != "float" and not (name in layers and is_writable(choice.weights)):
            raise InputError(f"The plan is for another model: its layer {name} does not fit this one. Leave it out.")
