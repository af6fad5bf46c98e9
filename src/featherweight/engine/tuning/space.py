"""What a search may choose from, and what it is after."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from featherweight.engine.core.graph import HALF_MODES, INTEGER_MODES, Graph, Layer, Mode
from featherweight.engine.core.observers import OBSERVERS
from featherweight.engine.core.recipe import LayerChoice, Recipe, Rescaling, Rounding

Objective = Literal["speed", "size", "memory", "score"]


@dataclass(frozen=True)
class Goal:
    kind: Literal["speed", "size", "integers"] = "speed"
    """"integers" quantizes all that the budget allows, faster or not, and lets no timing sway a choice."""
    min_speedup: float | None = None
    max_bytes: int | None = None
    seconds: float | None = None
    max_scored: int | None = None
    """How many candidates the judge may be given."""
    must_gain: bool = True
    """Whether the original is preferred to a candidate that is no faster, or no smaller."""
    first_pass: bool = False
    """Whether the first candidate within budget ends the search."""
    weights: Mapping[Objective, float] = field(default_factory=dict)
    """If given, the best candidate has the largest weighted sum of its relative gains on the original."""

    @property
    def wants_speed(self) -> bool:
        return self.kind == "speed" or self.min_speedup is not None

    @property
    def wants_size(self) -> bool:
        return self.kind == "size" or self.max_bytes is not None


@dataclass(frozen=True)
class LayerRule:
    matches: Callable[[Layer], bool]
    settings: Mapping[str, Any]
    """Fields of `LayerChoice`. A mode is the most aggressive one that the layer may have."""
    source: str
    """The option that it came from, for the report."""
    required: bool = False
    """Whether matching no layer is an error."""


@dataclass(frozen=True)
class Strategy:
    policy: str | None = None
    """One of `policies.POLICIES`, in place of the default search."""
    seed: int = 0
    rows: int | None = None
    """How many probe rows a layer's harm is measured on."""
    curvature: Callable[[], Mapping[str, float]] | None = None
    """Gives the mean of the Hessian's diagonal under the user's loss, by the name of the weights."""


@dataclass(frozen=True)
class Space:
    """Of each method's options the first is the starting point, and the others are tried against it."""

    first_modes: tuple[Mode, ...] = ("dynamic", "static", "weight_only")
    """A layer starts in the first of these that it supports, or else in float."""
    rules: tuple[LayerRule, ...] = ()
    """Later rules win."""
    rescalings: tuple[Rescaling, ...] = ("none", "equalize", "smooth_folded", "smooth")
    alphas: tuple[float, ...] = field(default=Recipe.alphas)
    observers: tuple[str, ...] = field(default_factory=lambda: tuple(OBSERVERS))
    roundings: tuple[Rounding, ...] = ("nearest", "feedback")
    bias_corrections: tuple[bool, ...] = (False, True)
    tries_rewrites: bool = True
    tries_cuts: bool = False
    distillation: Literal["no", "if_possible", "required"] = "no"
    strategy: Strategy = field(default_factory=Strategy)

    def first_recipe(self, graph: Graph, base: Recipe) -> Recipe:
        layers = {name: self.choice(layer) for name, layer in graph.layers.items()}
        methods = self.rescalings[0], self.alphas, self.observers[0], self.roundings[0], self.bias_corrections[0]
        return Recipe(base.rewrites, layers, *methods)

    def choice(self, layer: Layer) -> LayerChoice:
        choice = LayerChoice(next((x for x in self.first_modes if x in (*layer.modes, *HALF_MODES)), "float"))
        for rule in self.rules:
            if rule.matches(layer):
                choice = replace(choice, **rule.settings)
        if choice.mode in HALF_MODES:
            return choice if "weight_only" in layer.modes and layer.kind != "recurrent" else LayerChoice("float")
        order: tuple[Mode, ...] = (*INTEGER_MODES, "weight_only", "float")
        usable = order[max(order.index(choice.mode), 0 if choice.weights.fits_integer_kernels else 2) :]
        return replace(choice, mode=next(mode for mode in usable if mode in layer.modes))

    def rule_for(self, layer: Layer) -> LayerRule | None:
        return next((rule for rule in reversed(self.rules) if rule.matches(layer)), None)
