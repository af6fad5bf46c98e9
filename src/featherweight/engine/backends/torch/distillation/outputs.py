"""Finds the tensor that is meant in what a model or a layer returns."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.core.errors import InputError


def main_tensor(output: Any, owner: str) -> torch.Tensor:
    return next(iter(logits_in(output, owner).values()))


def logits_in(output: Any, owner: str, preferred: Collection[str] = ()) -> dict[str, torch.Tensor]:
    """`logits`, or else every `*_logits`, or else the first tensor that is no loss. One without a name goes by ""."""
    if isinstance(output, torch.Tensor):
        return {"": output}
    named = {
        str(key): value
        for key, value in _fields(output).items()
        if isinstance(value, torch.Tensor) and value.is_floating_point() and value.dim() and key != "loss"
    }
    if preferred and all(key in named for key in preferred):
        return {key: named[key] for key in preferred}
    if named:
        keys = ["logits"] if "logits" in named else [key for key in named if key.endswith("_logits")]
        return {key: named[key] for key in keys or list(named)[:1]}
    found = [tensor for tensor in tensors_in(output) if tensor.is_floating_point() and tensor.dim()]
    if not found:
        raise InputError(
            f"Expected a float tensor, other than a loss, in the output of {owner}, found {_form(output)}."
        )
    # A loss that was gathered from devices has the shape [1].
    return {"": next((tensor for tensor in found if tensor.shape != (1,)), found[0])}


def select(output: Any, key: Any, owner: str) -> Any:
    """By key, by field name, or by position: a number or a string of digits."""
    fields = _fields(output)
    if key in fields:
        return fields[key]
    if str(key).removeprefix("-").isdigit():
        # A lone tensor counts as a tuple of one, since libraries change from one form to the other.
        items = list(fields.values()) or (list(output) if isinstance(output, list | tuple) else [output])
        if int(key) in fields:
            return fields[int(key)]
        if -len(items) <= int(key) < len(items):
            return items[int(key)]
    hint = f" The nearest keys are {nearest(key, fields)}." if fields else ""
    raise InputError(f"The output of {owner} has no item {key!r}: it is {_form(output)}.{hint}")


def nearest(name: object, known: Iterable[object]) -> str:
    return ", ".join(map(repr, difflib.get_close_matches(str(name), [str(x) for x in known], cutoff=0)))


def _fields(output: Any) -> Mapping[Any, Any]:
    if isinstance(output, Mapping):
        return output
    if dataclasses.is_dataclass(output):
        return {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    return output._asdict() if isinstance(output, tuple) and hasattr(output, "_asdict") else {}


def _form(output: Any) -> str:
    if isinstance(output, torch.Tensor):
        return f"one tensor of shape {list(output.shape)}"
    size = f" of length {len(output)}" if isinstance(output, Mapping | list | tuple) else ""
    return f"a {type(output).__name__}{size}"
