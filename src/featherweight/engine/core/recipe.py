"""The choices behind a plan. They hold no number taken from weights or data, so they outlive a retraining."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from featherweight.engine.core.graph import Mode
from featherweight.engine.core.scheme import WEIGHTS, Scheme

Rescaling = Literal["none", "equalize", "smooth_folded", "smooth"]
Rounding = Literal["nearest", "feedback"]


@dataclass(frozen=True)
class Rewrite:
    """A change to the float model. Those in a recipe keep its outputs."""

    name: str
    layers: tuple[str, ...] = ()
    """The layers that it must leave alone."""
    tensors: str | None = None
    """The key, in the store, of the arrays that it needs."""

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Rewrite:
        return cls(data["name"], tuple(data["layers"]), data["tensors"])


@dataclass(frozen=True)
class LayerChoice:
    mode: Mode
    weights: Scheme = WEIGHTS
    observer: str | None = None
    """For its input, in place of the recipe's."""
    symmetric_input: bool = False

    def to_json(self) -> Mode | dict[str, Any]:
        return self.mode if self == LayerChoice(self.mode) else asdict(self)

    @classmethod
    def from_json(cls, data: Mode | Mapping[str, Any]) -> LayerChoice:
        return cls(data) if isinstance(data, str) else cls(**{**data, "weights": Scheme(**data["weights"])})


@dataclass(frozen=True)
class Recipe:
    rewrites: tuple[Rewrite, ...] = ()
    layers: dict[str, LayerChoice] = field(default_factory=dict)
    """By name, after the rewrites. A layer that is not listed stays in float."""
    rescaling: Rescaling = "none"
    alphas: tuple[float, ...] = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    """The smoothing strengths to choose from, for each tensor."""
    observer: str = "minmax"
    rounding: Rounding = "nearest"
    correct_bias: bool = False
    cuts: dict[str, int] = field(default_factory=dict)
    """By name: the units that a bundle keeps, a layer's rank, or the percent of tokens that go on from a place."""
    distilled: int = 0
    """How many steps of distillation follow the cuts."""

    def mode(self, layer: str) -> Mode:
        return self.layers[layer].mode if layer in self.layers else "float"

    @property
    def changes_layers(self) -> bool:
        return bool(self.cuts) or any(choice.mode != "float" for choice in self.layers.values())

    def with_modes(self, modes: Mapping[str, Mode]) -> Recipe:
        changed = {name: replace(self.layers.get(name, LayerChoice(mode)), mode=mode) for name, mode in modes.items()}
        return replace(self, layers=self.layers | changed)

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self) | {"layers": {name: choice.to_json() for name, choice in self.layers.items()}}
        return {name: value for name, value in fields.items() if value or name not in ("cuts", "distilled")}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Recipe:
        rewrites = tuple(Rewrite.from_dict(rewrite) for rewrite in data["rewrites"])
        layers = {name: LayerChoice.from_json(choice) for name, choice in data["layers"].items()}
        return cls(**{**data, "rewrites": rewrites, "layers": layers, "alphas": tuple(data["alphas"])})
