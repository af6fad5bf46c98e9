"""Changes the sizes of a module's tensors and attributes, and keeps a record from which to do so again on loading.

Each module holds its own record, so that it survives copying, training, quantizing and becoming part of another model.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from featherweight.engine.core.errors import InputError

_RECORD = "_featherweight_full_size"
# The attributes that describe a layer, and the axis of its weights that each one counts.
_AXES = {"out_features": 0, "in_features": 1, "num_parameters": 0, "embedding_dim": 1, "nx": 0, "nf": 1}


def like(old: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return nn.Parameter(values, old.requires_grad) if isinstance(old, nn.Parameter) else values


def add_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
    _record(module)["shapes"][name] = None
    setattr(module, name, parameter)


def set_size(module: nn.Module, name: str, size: int) -> None:
    if getattr(module, name) != size:
        _record(module)["sizes"].setdefault(name, getattr(module, name))
        setattr(module, name, size)


def replace_tensors(root: nn.Module, replacements: Mapping[int, torch.Tensor]) -> None:
    """By `id`, so that tied parameters stay tied."""
    for module in root.modules():
        for name, old in [*module._parameters.items(), *module._buffers.items()]:
            if (new := replacements.get(id(old))) is None:
                continue
            setattr(module, name, new)
            if new.shape != old.shape:
                _record(module)["shapes"].setdefault(name, list(old.shape))
                for attribute, size in _described(module, name, old.shape, new.shape).items():
                    set_size(module, attribute, size)


def changes(root: nn.Module) -> dict[str, Any]:
    """As JSON: by module, each shape and size as a pair of the full one and the present one."""
    found = {}
    for path, module in root.named_modules():
        if record := vars(module).get(_RECORD):
            tensors = {name: x for name in record["shapes"] if (x := getattr(module, name, None)) is not None}
            found[path] = {
                "shapes": {name: [record["shapes"][name], list(x.shape)] for name, x in tensors.items()},
                "sizes": {name: [full, getattr(module, name)] for name, full in record["sizes"].items()},
            }
    return found


def repeat(root: nn.Module, saved: Mapping[str, Any], advice: str) -> None:
    """Gives a full-size module the sizes that `changes` listed. The new tensors are zeros, waiting to be loaded."""
    modules = dict(root.named_modules())
    replacements: dict[int, torch.Tensor] = {}
    saved = {path: change for path, change in saved.items() if path in modules}  # the loader names what is missing
    for path, change in saved.items():
        module = modules[path]
        for name, (full, small) in change["shapes"].items():
            old = getattr(module, name, None)
            if old is None and full is None and name in module._parameters:
                weight = module.weight
                add_parameter(module, name, like(weight, weight.new_zeros(small)))
            elif isinstance(old, torch.Tensor) and not nn.parameter.is_lazy(old) and list(old.shape) != small:
                if list(old.shape) != full:
                    raise InputError(
                        f"The saved {f'{path}.{name}'.removeprefix('.')} has the shape {tuple(small)}, shrunk from "
                        f"{tuple(full or ())}, and this model's {tuple(old.shape)}. {advice}"
                    )
                replacements[id(old)] = like(old, old.new_zeros(small))
    for path, change in saved.items():
        for name, (full, small) in change["sizes"].items():
            if (size := getattr(modules[path], name, None)) not in (full, small):
                where = f"{path}.{name}".removeprefix(".")
                raise InputError(f"The saved model had {where} = {full}, and this model has {size}. {advice}")
    replace_tensors(root, replacements)
    for path, change in saved.items():
        for name, (_, small) in change["sizes"].items():
            set_size(modules[path], name, small)


def _described(module: nn.Module, name: str, old: torch.Size, new: torch.Size) -> dict[str, int]:
    if isinstance(module, nn.modules.conv._ConvNd) and name == "weight":
        groups = module.groups
        if 1 < groups == module.in_channels:
            groups = groups * new[0] // old[0]
        inputs, outputs = (new[0], new[1] * groups) if module.transposed else (new[1] * groups, new[0])
        return {"in_channels": inputs, "out_channels": outputs, "groups": groups}
    axes = {"num_features": 0} | (_AXES if name == "weight" else {})
    return {key: new[axis] for key, axis in axes.items() if axis < len(old) and vars(module).get(key) == old[axis]}


def _record(module: nn.Module) -> dict[str, dict[str, Any]]:
    return vars(module).setdefault(_RECORD, {"shapes": {}, "sizes": {}})
