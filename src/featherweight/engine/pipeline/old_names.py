"""Finds the layers that an earlier release's plan knows by other names."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from featherweight.engine.core.recipe import Recipe

# Below opset 13, ONNX's converter added nodes that took the numbers of nameless ones, which then got a suffix.
_DISPLACED = re.compile(r"\b(node_\d+)_1\b")


def as_named_now(recipe: Recipe, layers: Collection[str]) -> Recipe:
    """`layers` are the model's before any rewrite. Their names also occur inside those of merged layers and cuts."""

    def renamed(name: str) -> str:
        return _DISPLACED.sub(lambda old: old[1] if old[1] in layers and old[0] not in layers else old[0], name)

    choices = {renamed(name): choice for name, choice in recipe.layers.items()}
    return replace(recipe, layers=choices, cuts={renamed(name): kept for name, kept in recipe.cuts.items()})
