"""One side of a layer mapping: a layer, and the part of its output that is compared."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from featherweight.engine.backends.torch.distillation.outputs import main_tensor, nearest, select
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.core.errors import InputError

# What DataParallel, DistributedDataParallel and torch.compile put before a model's own names.
_PREFIXES = ("", "module.", "_orig_mod.")


@dataclass(frozen=True, eq=False)
class Tap:
    role: str
    """Either "student" or "teacher"."""
    layer: str
    selector: Any = None

    @classmethod
    def of(cls, role: str, side: Any) -> Tap:
        if isinstance(side, str):
            return cls(role, side)
        return cls(role, side[0], side[1] if len(side) > 1 and side[1] != "" else None)

    def __str__(self) -> str:
        return f"the {self.role}'s layer {self.layer!r}" if self.layer else f"the {self.role}"

    def find(self, root: Any) -> nn.Module:
        if not isinstance(root, nn.Module) or isinstance(root, torch.jit.ScriptModule):
            raise InputError(
                f"The layers of the {self.role}, a {type(root).__name__}, cannot be watched. "
                "Pass a plain torch.nn.Module, or distil its logits."
            )
        layers = dict(root.named_modules(remove_duplicate=False))
        names = (x + name for name in (self.layer, without_wrappers(root, self.layer)) for x in _PREFIXES)
        layer = next((layers[name] for name in names if name in layers), None)
        if layer is None:
            known = nearest(self.layer, filter(None, layers)) or '"", which is the whole model'
            raise InputError(f"The {self.role} has no layer {self.layer!r}. The nearest names are {known}.")
        if type(layer) in (nn.ModuleList, nn.ModuleDict):
            inside = ", ".join(repr(f"{self.layer}.{name}") for name, _ in list(layer.named_children())[:3])
            raise InputError(f"In layer_mappings, {self} is a container, which never runs. Name one of {inside}.")
        return layer

    def part(self, output: Any) -> Any:
        """What to keep of the layer's output. A function's work waits for `feature`, outside the model's pass."""
        if callable(self.selector):
            return output
        if self.selector is not None:
            output = select(output, self.selector, str(self))
        return main_tensor(output, str(self))

    def feature(self, part: Any) -> torch.Tensor:
        return main_tensor(self.selector(part), f"the selector on {self}") if callable(self.selector) else part
