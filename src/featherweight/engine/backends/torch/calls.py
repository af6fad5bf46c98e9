"""The arguments of one call to a module, and the tensors in what it takes and returns."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Any) -> Call:
        """A dict is passed by keyword, a list or a tuple by position, and anything else as the only argument."""
        if isinstance(inputs, Mapping):
            return cls((), dict(inputs))
        is_sequence = isinstance(inputs, list | tuple) and not isinstance(inputs, torch.nn.utils.rnn.PackedSequence)
        return cls(tuple(inputs) if is_sequence else (inputs,))

    def __call__(self, module: Callable[..., Any]) -> Any:
        return module(*self.args, **self.kwargs)

    def by_name(self, module: torch.nn.Module) -> dict[str, Any]:
        """Its arguments, under the names that the module's `forward` has for them."""
        return dict(zip(positional_names(module), self.args, strict=False)) | self.kwargs

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Call:
        """Also within containers that torch does not know, such as dataclasses and a tokenizer's output."""
        return Call(*tree_map(lambda leaf: _changed(leaf, change), (self.args, self.kwargs)))

    def with_tensors(self, tensors: Iterable[torch.Tensor]) -> Call:
        """The same call, with these in place of its `tensors`."""
        rest = iter(tensors)
        return Call(*_changed((self.args, self.kwargs), lambda _: next(rest)))

    def on_device_of(self, module: torch.nn.Module) -> Call:
        """A copy, since a module may overwrite its inputs."""
        device = next((parameter.device for parameter in module.parameters()), None)
        return self.map(lambda tensor: tensor.to(device, copy=True))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)))


def parameters_of(module: torch.nn.Module) -> list[inspect.Parameter]:
    """Those of the class's forward, since a wrapper on the instance may take just `*args`."""
    own = type(module).forward
    forward = module.forward if own is torch.nn.Module.forward else own.__get__(module)
    return list(inspect.signature(forward).parameters.values())


def positional_names(module: torch.nn.Module) -> list[str]:
    return [p.name for p in parameters_of(module) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """In order, however they are nested in sequences, dicts and dataclasses."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for item in dataclasses.fields(value):
            yield from tensors_in(getattr(value, item.name, None))


def _changed(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy in which the tensors are replaced, in the order of `tensors_in`."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if next(tensors_in(value), None) is None:
        return value
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([_changed(item, change) for item in value])
    changed = copy.copy(value) if hasattr(value, "__setitem__") or not isinstance(value, Mapping) else dict(value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            changed[key] = _changed(item, change)
    else:
        for part in dataclasses.fields(value):
            object.__setattr__(changed, part.name, _changed(getattr(value, part.name, None), change))
    return changed
