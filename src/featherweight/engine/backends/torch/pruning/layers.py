"""Finds the layers that a pruner is asked to prune."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from torch import nn
from torch.nn.utils import parametrize

from featherweight.engine.backends.torch.pruning.weights import Weight, is_linear, weight_of
from featherweight.engine.core.errors import InputError

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Selection:
    """`names` and `excluded` are regular expressions, searched for in a layer's name."""

    names: Sequence[str] = ()
    excluded: Sequence[str] = ()
    types: Sequence[str] = ("Conv", "Linear")
    linear_only: bool = False

    def excludes(self, name: str) -> bool:
        return _matches(self.excluded, name)

    def find(self, root: nn.Module, warn: Warn) -> list[Weight]:
        """A weight that several layers share comes once, under its first name."""
        modules = dict(root.named_modules(remove_duplicate=False))
        layers = {
            name: module
            for name, module in modules.items()
            if any(kind in type(module).__name__ for kind in self.types) and _has_weight(module)
        }
        self._check_names(modules, layers, warn)
        last = _last_layer(root)
        spared = {
            _identity(module): name
            for name, module in modules.items()
            if _has_weight(module) and (module is last or self.excludes(name))
        }
        found: dict[int, Weight] = {}
        reasons = {}
        for name, module in layers.items():
            if self.names and not _matches(self.names, name):
                continue
            if self.excludes(name):
                reasons[name] = "it is in excluded_op_names"
            elif module is last:
                reasons[name] = "it is the model's last layer"
            elif isinstance(weight := self._weight(name, module, spared), str):
                reasons[name] = weight
                warn(f"Layer {name} is not pruned: {weight}.")
            else:
                found.setdefault(_identity(module), weight)
        for pattern in self.names:
            named = [name for name in layers if re.search(pattern, name)]
            if all(name in reasons for name in named):
                message = f"op_names has {pattern!r}, but layer {named[0]} cannot be pruned: {reasons[named[0]]}."
                if not found:
                    raise InputError(f"{message} Name other layers.")
                warn(message)
        return list(found.values())

    def _weight(self, name: str, module: nn.Module, spared: dict[int, str]) -> Weight | str:
        """Or why there is none to prune."""
        if any(nn.parameter.is_lazy(x) or x.is_meta for x in module.parameters()):
            raise InputError(f"Layer {name} has no weights yet. Load them, or run a lazy model once, before pruning.")
        if (other := spared.get(_identity(module))) is not None:
            return f"it shares its weight with {other}, which is left dense"
        if self.linear_only and not is_linear(module):
            return "this pruning_type is for Linear layers only"
        if (weight := weight_of(name, module)) is None:
            return "its weight is not a parameter. If it is parametrized, remove that first"
        if len(weight.shape) < 2 or not weight.shape.numel() or not weight.value.is_floating_point():
            return "its weight is not a matrix or a kernel of floats"
        return weight

    def _check_names(self, modules: dict[str, nn.Module], layers: dict[str, nn.Module], warn: Warn) -> None:
        for pattern in self.names:
            if not any(re.search(pattern, name) for name in layers):
                raise InputError(
                    f"op_names has {pattern!r}, which matches no layer of the types {', '.join(self.types)}. "
                    + (_of_other_type(pattern, modules) or _nearest(pattern, layers))
                )
        if not layers:
            kinds = sorted({type(module).__name__ for module in modules.values() if _has_weight(module)})
            warn(
                f"pruning_op_types ({', '.join(self.types)}) matches no layer. "
                f"The model's layers with a weight are of the types: {', '.join(kinds) or 'none'}."
            )
        for pattern in self.excluded:
            if not any(re.search(pattern, name) for name in modules):
                warn(f"excluded_op_names has {pattern!r}, which matches no layer. {_nearest(pattern, layers)}")


def _matches(patterns: Iterable[str], name: str) -> bool:
    return any(re.search(pattern, name) for pattern in patterns)


def _nearest(pattern: str, names: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(pattern, list(names), cutoff=0)
    return f"The nearest names are {', '.join(nearest)}." if nearest else "The model has none; see pruning_op_types."


def _of_other_type(pattern: str, modules: dict[str, nn.Module]) -> str | None:
    for name, module in modules.items():
        if re.search(pattern, name) and _has_weight(module):
            return f"Layer {name} has the type {type(module).__name__}: see pruning_op_types, or name other layers."
    return None


def _has_weight(module: nn.Module) -> bool:
    # Reading a parametrized weight would run its parametrization, which may have state.
    return parametrize.is_parametrized(module, "weight") or getattr(module, "weight", None) is not None


def _identity(module: nn.Module) -> int:
    return id(module._parameters.get("weight", module))


def _last_layer(root: nn.Module) -> nn.Module | None:
    """The head, if the model's last module is one."""
    last = [
        module
        for name, module in root.named_modules()
        if "parametrizations" not in name.split(".") and "Dropout" not in type(module).__name__
    ][-1:]
    return next((module for module in last if isinstance(module, nn.Linear | nn.Conv2d)), None)
