"""The arguments of one call to a module, and the tensors in what it takes and returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only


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

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Call:
        return Call(*tree_map_only(torch.Tensor, change, (self.args, self.kwargs)))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in((self.args, self.kwargs)))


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
