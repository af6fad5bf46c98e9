"""Nested tensors and plain values in one safetensors file, whose metadata holds the nesting as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from featherweight.engine.backends.torch.transfers import storable
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import atomic_path

_TREE = "featherweight_state"


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def encoded(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            name = str(len(tensors))
            tensors[name] = storable(value)
            return {"tensor": name}
        if isinstance(value, Mapping):  # as pairs, since an optimizer's keys are numbers
            return {"items": [[key, encoded(x)] for key, x in value.items()]}
        return [encoded(x) for x in value] if isinstance(value, list | tuple) else value

    tree = json.dumps(encoded(state))
    with atomic_path(path) as partial:
        save_file(tensors, partial, {_TREE: tree})


def read_state(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:

            def decoded(value: Any) -> Any:
                if not isinstance(value, dict):
                    return [decoded(x) for x in value] if isinstance(value, list) else value
                if "tensor" in value:
                    return file.get_tensor(value["tensor"]).clone()  # the trainer may delete the file
                return {key: decoded(x) for key, x in value["items"]}

            return decoded(json.loads((file.metadata() or {})[_TREE]))
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: it is damaged or cut short ({error}). Copy it again, or use another checkpoint."
        ) from error
