"""A module on disk: its tensors as safetensors, and beside them a versioned plan as JSON."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from featherweight.engine.backends.torch.halved import halve_as_saved
from featherweight.engine.backends.torch.integers.converted import (
    PLAN_KEY,
    PLAN_VERSION,
    attach,
    decode_plan,
    encode_plan,
    in_float,
    require_float,
    take_integers,
)
from featherweight.engine.backends.torch.shrinking import resizing
from featherweight.engine.backends.torch.transfers import storable
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import atomic_path
from featherweight.engine.core.roles import Artifact

TENSORS = "best_model.safetensors"
# In the tensors' metadata: the hash of the plan that was written with them.
_PLAN_HASH = "featherweight_plan_sha256"
# In the plan, and in the state that is read with it: how a shrunk module differs from a new one of its class.
_SHRUNK = "featherweight_shrunk"
_ADVICE = "Pass a float model of the class and size that was saved."


def save_module(module: nn.Module, path: Path) -> Artifact:
    """`path` is for the tensors. The plan gets the same name, with `.json`."""
    _check_ours(path)
    state = dict(module.state_dict())
    plan: dict[str, Any] = decode_plan(state.pop(PLAN_KEY)) if PLAN_KEY in state else {"version": PLAN_VERSION}
    tensors: dict[str, torch.Tensor] = {}
    first_names: dict[Any, str] = {}
    plan |= {"tied": {}, "other_state": {}}
    if changes := resizing.changes(module):
        plan[_SHRUNK] = changes
    for name, value in state.items():
        if not isinstance(value, torch.Tensor):
            plan["other_state"][name] = value
        elif (first := first_names.setdefault(_identity(value) or name, name)) != name:
            plan["tied"][name] = first
        else:
            tensors[name] = storable(value)
    try:
        text = json.dumps(plan, indent=1).encode()
    except TypeError as error:
        names = ", ".join(plan["other_state"])
        raise InputError(f"Only tensors and JSON can be saved, and the state dict's {names} is neither.") from error
    with atomic_path(path.with_suffix(".json")) as plan_file, atomic_path(path) as tensor_file:
        plan_file.write_bytes(text)
        save_file(tensors, tensor_file, {_PLAN_HASH: _hash(plan)})
    return Artifact(path, (path.with_suffix(".json"),))


def read_state(path: Path) -> dict[str, Any]:
    """From a saved folder, or either file in it."""
    path = path / TENSORS if path.is_dir() else path
    tensors = path.with_suffix(".safetensors")
    if not tensors.is_file():
        if path.with_suffix(".pt").is_file():
            raise InputError(
                f"{path.with_suffix('.pt')} is a pickle, and models are saved as {tensors.name} with a plan beside it. "
                "Quantize the float model again, and save that."
            )
        raise InputError(f"Expected a saved model at {tensors}, found nothing there. Pass the folder given to save.")
    try:
        with safe_open(tensors, "pt") as file:
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
            expected = (file.metadata() or {}).get(_PLAN_HASH)
    except (SafetensorError, OSError) as error:
        raise InputError(f"Cannot read {tensors}: it is damaged or cut short ({error}). Copy it again.") from error
    if expected is None:
        return state
    plan_file = tensors.with_suffix(".json")
    try:
        plan = decode_plan(encode_plan(json.loads(plan_file.read_bytes())))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read the plan {plan_file}: {error!r}. Copy it with {tensors.name}.") from error
    if _hash(plan) != expected:
        raise InputError(f"{plan_file} was edited, or saved with other weights than {tensors.name}. Copy both again.")
    state |= {name: state[first] for name, first in plan["tied"].items()} | plan["other_state"]
    state |= {_SHRUNK: plan[_SHRUNK]} if _SHRUNK in plan else {}
    return state | ({PLAN_KEY: encode_plan(plan)} if "weights" in plan else {})


def restored(module: nn.Module, saved: Mapping[str, Any]) -> nn.Module:
    """A copy of the float module that has the saved state, and is shrunk and converted if that was."""
    require_float(module)
    module, state = in_float(module), dict(saved)
    resizing.repeat(module, state.pop(_SHRUNK, {}), _ADVICE)
    program = take_integers(module, state) if PLAN_KEY in state else None
    halve_as_saved(module, state)
    _check_fit(module.state_dict(), state)
    module.load_state_dict(state)
    if program:
        attach(module, program)
    return module.eval()


def _check_fit(own: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    for names, where in ((saved.keys() - own, "the saved model"), (own.keys() - saved, "this model")):
        if names:
            listed = ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
            raise InputError(f"Only {where} has {listed}. {_ADVICE}")
    for name, value in own.items():
        if isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value) and value.shape != saved[name].shape:
            shapes = f"{tuple(saved[name].shape)}, and this model's {tuple(value.shape)}"
            raise InputError(f"The saved {name} has the shape {shapes}. {_ADVICE}")


def _check_ours(path: Path) -> None:
    """Training scripts often give their float checkpoint this very name."""
    if not path.exists():
        return
    try:
        with safe_open(path, "pt") as file:
            is_foreign = _PLAN_HASH not in (file.metadata() or {})
    except (SafetensorError, OSError):
        is_foreign = False  # nothing could load it
    if is_foreign:
        raise InputError(f"Saving would overwrite {path}, which featherweight did not write. Choose another folder.")


def _identity(tensor: torch.Tensor) -> Any:
    return tensor.numel() and (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())


def _hash(plan: Mapping[str, Any]) -> str:
    """Of its content, which a change of line ends leaves as it is."""
    return hashlib.sha256(json.dumps(plan).encode()).hexdigest()
