"""A module some of whose layers run in bf16 or fp16. Their results are cast back to its own type."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from featherweight.engine.backends.torch.integers.converted import decode_plan, encode_plan
from featherweight.engine.backends.torch.walking.attachment import Controller, controller_of
from featherweight.engine.backends.torch.walking.operators import Operation, Product
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.backends.torch.walking.walk import Visit, Walk
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import Mode

# In the state dict: JSON, as bytes in a tensor.
HALF_KEY, HALF_VERSION = "featherweight_half_precision", 1
_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Halved(Controller):
    def __init__(self, root: nn.Module, layers: Mapping[str, Mode], stored: Mapping[str, str]) -> None:
        """`layers` has the precision of each call, and `stored` that of each parameter which is kept narrow."""
        super().__init__(root)
        self.layers, self._stored = dict(layers), dict(stored)
        self._wide = {name: self._parameter(name).dtype for name in stored}
        for name, mode in stored.items():
            self._parameter(name).data = self._parameter(name).data.to(_TYPES[mode])

    def start(self, entry: nn.Module) -> Walk:
        return _HalfWalk(self, {id(self._parameter(name)): dtype for name, dtype in self._wide.items()})

    def detach(self) -> None:
        super().detach()
        for name, dtype in self._wide.items():
            self._parameter(name).data = self._parameter(name).data.to(dtype)

    def on_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        state[prefix + HALF_KEY] = encode_plan({"version": HALF_VERSION, "layers": self.layers, "stored": self._stored})

    def on_load_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        state.pop(prefix + HALF_KEY, None)

    def _parameter(self, name: str) -> nn.Parameter:
        try:
            return self.root.get_parameter(name)
        except AttributeError:
            raise InputError(f"The saved model has the weights {name}, and this model has none.") from None


def halve(root: nn.Module, sites: Iterable[Site], modes: Mapping[str, Mode]) -> None:
    """In place. A parameter is stored narrow if every layer that reads it takes it whole, and in the same type."""
    readers, parameters = defaultdict(set), dict(root.named_parameters())
    for site in sites:
        readers[site.source].add(modes.get(site.name, "float") if site.storage == site.layout else "float")
    stored = {name: found.pop() for name, found in readers.items() if len(found) == 1 and name in parameters}
    halved = {name: mode for name, mode in modes.items() if mode in _TYPES}
    Halved(root, halved, {name: mode for name, mode in stored.items() if mode in _TYPES})


def halve_as_saved(root: nn.Module, state: MutableMapping[str, Any]) -> None:
    if HALF_KEY in state:
        plan = decode_plan(state[HALF_KEY], HALF_VERSION)
        Halved(root, plan["layers"], plan["stored"])


def halved_of(module: nn.Module) -> Halved | None:
    controller = controller_of(module)
    return controller if isinstance(controller, Halved) else None


class _HalfWalk(Walk):
    def __init__(self, halved: Halved, wide_types: Mapping[int, torch.dtype]) -> None:
        super().__init__(halved)
        self._layers, self._wide_types = halved.layers, wide_types

    def layer(self, visit: Visit, product: Product) -> torch.Tensor:
        """A float layer casts too, since code such as `x.to(other.weight.dtype)` may have narrowed its input."""
        wide = self._wide_types.get(id(product.weight), product.weight.dtype)
        dtype = _TYPES[self._layers[visit.name]] if visit.name in self._layers else product.weight.dtype
        arguments = {
            name: value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
            for name, value in product.arguments.items()
        }
        narrow = replace(product, arguments=arguments)
        return narrow(narrow.input, narrow.weight).to(wide)

    def follows(self, name: str, inputs: tuple[str, ...]) -> bool:
        return False

    def other(self, operation: Operation, tensors: list[torch.Tensor]) -> Any:
        """Any other reader of a narrow parameter gets it wide."""
        if self._wide_types.keys().isdisjoint(map(id, tensors)):
            return operation()
        return operation.with_tensors(lambda x: x.to(self._wide_types.get(id(x), x.dtype)))()
