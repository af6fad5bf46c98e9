"""Decides whether a run can distil, and finds the framework for it."""

from __future__ import annotations

import importlib.util

from featherweight.engine.core.extras import require
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe
from featherweight.engine.core.roles import Format
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import Target
from featherweight.engine.core.tuition import NotTrainable, School
from featherweight.engine.methods.tutor import Tutor
from featherweight.engine.tuning.samples import Samples
from featherweight.engine.tuning.space import Space


def open_tutor(
    samples: Samples, space: Space, recipe: Recipe | None, target: Target, store: TensorStore, progress: Progress
) -> Tutor | None:
    """Refuses a run that must distil and has no torch. One that only may distil does not load torch until it does."""
    is_required = space.distillation == "required" if recipe is None else bool(recipe.distilled)
    if not is_required and (recipe is not None or space.distillation == "no"):
        return None
    other_way = "leave distill out of --methods" if recipe is None else 'take "distilled" out of the plan\'s recipe'
    if is_required:
        require("Distillation", ["torch"], "torch", f"To do without, {other_way}.")
    elif not importlib.util.find_spec("torch"):
        return None

    def open_school(teacher: Format) -> School:
        try:
            from featherweight.engine.backends.torch.tutoring.school import TorchSchool
        except (ImportError, OSError) as error:
            raise NotTrainable(f"torch does not load ({error})") from error
        return TorchSchool(teacher, samples.lessons(), samples.cut_probe, store)

    return Tutor(open_school, target, store, progress, other_way if is_required else None)
