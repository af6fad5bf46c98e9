"""Every decision about one model, as plain data."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import get_args

from featherweight.engine.core.errors import InputError, require_version
from featherweight.engine.core.files import write_text
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.json_text import read_json
from featherweight.engine.core.observers import OBSERVERS
from featherweight.engine.core.recipe import Recipe, Rescaling, Rewrite, Rounding
from featherweight.engine.core.scheme import Grid
from featherweight.engine.core.store import TensorStore

PLAN_VERSION = 1


@dataclass(frozen=True)
class Quantizer:
    scale: float
    zero_point: int
    signed: bool

    @classmethod
    def of(cls, grid: Grid) -> Quantizer:
        return cls(float(grid.scale), int(grid.zero_point), grid.scheme.signed)

    def with_sign(self, signed: bool) -> Quantizer:
        """The same real values, as int8 or as uint8."""
        return Quantizer(self.scale, self.zero_point + 128 * (self.signed - signed), signed)


@dataclass(frozen=True)
class Plan:
    source: str
    """The hash of the model that it was made for."""
    target: str
    recipe: Recipe = field(default_factory=Recipe)
    rewrites: tuple[Rewrite, ...] = ()
    """In order: the recipe's, then those that methods computed."""
    weights: dict[str, str] = field(default_factory=dict)
    """For each quantized layer, the store's key of its `integers`, `scale`, `zero_point` and, if any, `bias`."""
    activations: dict[str, Quantizer] = field(default_factory=dict)
    version: int = PLAN_VERSION

    @property
    def tensor_keys(self) -> list[str]:
        return sorted({*self.weights.values(), *(rewrite.tensors for rewrite in self.rewrites if rewrite.tensors)})

    @property
    def substance(self) -> object:
        """Equal for plans that give the same model, as when a method finds nothing to work on."""
        modes = {name: choice.mode for name, choice in self.recipe.layers.items() if choice.mode != "float"}
        return self.rewrites, self.weights, self.activations, modes

    def save(self, path: Path, store: TensorStore) -> None:
        """Writes the JSON, and the arrays that it names beside it."""
        store.export(self.tensor_keys, path.with_suffix(".safetensors"))
        write_text(path, self.to_json())

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"recipe": self.recipe.to_dict()}, indent=1)

    @classmethod
    def load(cls, path: Path) -> Plan:
        try:
            data = read_json(path)
            require_version(f"The plan {path}", int(data["version"]), PLAN_VERSION)
            recipe = _checked(Recipe.from_dict(data["recipe"]))
            rewrites = tuple(Rewrite.from_dict(rewrite) for rewrite in data["rewrites"])
            activations = {name: Quantizer(**fields) for name, fields in data["activations"].items()}
            return cls(data["source"], data["target"], recipe, rewrites, dict(data["weights"]), activations)
        except OSError as error:
            raise InputError(f"Cannot read the plan {path}: {error.strerror}.") from error
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"Expected the plan.json of an earlier run, but {path} is not one: {error!r}.") from error


def _checked(recipe: Recipe) -> Recipe:
    choices = recipe.layers.values()
    for found, known in (
        ({recipe.rescaling}, get_args(Rescaling)),
        ({recipe.rounding}, get_args(Rounding)),
        ({recipe.observer, *(choice.observer for choice in choices if choice.observer)}, tuple(OBSERVERS)),
        ({choice.mode for choice in choices}, get_args(Mode)),
    ):
        if unknown := found - set(known):
            raise ValueError(f"{unknown.pop()} is not among {', '.join(known)}")
    flags = [recipe.correct_bias, *(choice.symmetric_input for choice in choices)]
    flags += [getattr(choice.weights, name) for choice in choices for name in ("signed", "symmetric", "narrow")]
    for values, kinds, wanted in (
        (flags, (bool,), "true or false"),
        (recipe.alphas, (int, float), "a number"),
        ([recipe.distilled, *recipe.cuts.values()], (int,), "a whole number"),
        ([rewrite.name for rewrite in recipe.rewrites], (str,), "a name"),
    ):
        if wrong := [value for value in values if type(value) not in kinds or value != value]:
            raise ValueError(f"{json.dumps(wrong[0])} is not {wanted}")
    return recipe
