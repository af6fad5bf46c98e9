"""Repairs a cut model by distillation from the original."""

from __future__ import annotations

from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.roles import Format


class Tutor:
    def taught(self, teacher: Format, student: Format, recipe: Recipe) -> tuple[Rewrite, ...]:
        raise NotImplementedError
