"""What Hugging Face's libraries keep on a model that a copy must lose, or have changed. None of them is imported."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator
from types import MethodType
from typing import Any

import torch
from torch import nn

from featherweight.engine.backends.torch.shrinking import resizing
from featherweight.engine.backends.torch.shrinking.tracing import quietly

Shapes = dict[str, torch.Size]

_logger = logging.getLogger("featherweight")


def without_training_setup(module: nn.Module) -> nn.Module:
    """In place. Accelerate's autocast would drown any comparison in noise, and integer kernels take no gradients."""
    own = vars(module)
    if isinstance(forward := own.get("_original_forward"), MethodType):
        del own["_original_forward"]
        own["forward"] = forward
        if forward.__func__ is type(module).forward:
            del own["forward"]
    own.pop("_is_accelerate_prepared", None)
    for child in module.modules():
        if vars(child).get("_require_grads_hooks") or vars(child).get("_require_grads_hook"):
            child.disable_input_require_grads()  # which gradient checkpointing turns on
    return module


def update_config(model: Any) -> None:
    """Gives a shrunk float model's config its new sizes, if a config can state them: it has one for all layers.

    Every architecture has its own names for them, so each guess is tried on a model without weights.
    """
    if not (hasattr(model, "save_pretrained") and hasattr(getattr(model, "config", None), "to_dict")):
        return
    wanted = _shapes(model)
    settings: dict[str, Any] = {}
    if (wrong := _misfits(model, {}, wanted)) is None:
        return
    for name, size in _guesses(model):
        found = _misfits(model, settings | {name: size}, wanted) if wrong else None
        if found is not None and found < wrong:
            settings[name], wrong = size, found
    if wrong:
        _logger.info("No config describes %s, so store the model with save and not save_pretrained.", min(wrong))
    else:
        model.config.update(settings)


def _guesses(model: Any) -> Iterator[tuple[str, int]]:
    resized = {
        (before, after)
        for change in resizing.changes(model).values()
        for full, small in change["shapes"].values()
        for before, after in zip(full or (), small, strict=False)
        if before != after
    }
    # A size that came out differently in many layers is no setting's.
    for before, after in sorted(x for x in resized if sum(y[0] == x[0] for y in resized) <= 2):
        for name, value in model.config.to_dict().items():
            if value == before or (value is None and "inner" in name):
                yield name, after
            elif type(value) is int and "head" in name and value and not before % value and not after * value % before:
                yield name, after * value // before


def _misfits(model: Any, settings: dict[str, int], wanted: Shapes) -> set[str] | None:
    """The parameters that differ in a model built with those settings. None if there is no such model."""
    try:
        config = copy.deepcopy(model.config)
        config.update(settings)
        with quietly(), torch.device("meta"):
            found = _shapes(type(model)(type(config).from_dict(config.to_dict())))
    except Exception:  # each architecture has its own objections
        return None
    return {name for name in found | wanted if found.get(name) != wanted.get(name)}


def _shapes(module: nn.Module) -> Shapes:
    return {name: x.shape for name, x in module.named_parameters(remove_duplicate=False)}
