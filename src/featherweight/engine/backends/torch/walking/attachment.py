"""Puts a controller on a module, so that every call into it, or into one of its children, becomes a walk."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from featherweight.engine.core.errors import InputError

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.walking.walk import Walk


class _Active(threading.local):
    def __init__(self) -> None:
        self.walks: dict[Controller, Walk] = {}


_active = _Active()


class Controller:
    """A subclass makes the walks. It is copied and pickled with its module."""

    def __init__(self, root: torch.nn.Module) -> None:
        check_module(root)
        if earlier := controller_of(root):
            earlier.detach()
        self.root = root
        self.modules: dict[str, torch.nn.Module] = {}
        self.rescan()
        vars(root).update(_REFUSALS)
        self._hooks = [
            root._register_state_dict_hook(_Hook(self, "on_state_dict")),
            root._register_load_state_dict_pre_hook(_Hook(self, "on_load_state_dict"), with_module=True),
        ]

    def rescan(self) -> None:
        """Takes in children that were added or replaced."""
        self._unwrap()
        children = self.root.named_modules()
        self.modules = {path: x for path, x in children if not isinstance(x, torch.jit.ScriptModule)}
        for path, module in self.modules.items():
            # Not a hook, which a direct call of `forward` would bypass.
            vars(module)["forward"] = _Forward(self, path, module)

    def detach(self) -> None:
        self._unwrap()
        for hook in self._hooks:
            hook.remove()
        for name in _REFUSALS:
            vars(self.root).pop(name, None)

    def _unwrap(self) -> None:
        for module in self.modules.values():
            forward = vars(module).get("forward")
            if isinstance(forward, _Forward) and forward.controller is self:
                del vars(module)["forward"]
                vars(module).update({"forward": forward.own} if forward.own else {})

    def start(self, entry: torch.nn.Module) -> Walk | None:
        """The walk for a call that enters at that module. None runs it untouched."""
        raise NotImplementedError

    def on_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        """May change what the root's `state_dict` returns."""

    def on_load_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        """May change what the root's `load_state_dict` is about to read."""


class Watcher(Controller):
    """Makes whichever walk it is told to."""

    make_walk: Callable[[], Walk] | None = None

    def start(self, entry: torch.nn.Module) -> Walk | None:
        return self.make_walk() if self.make_walk else None


def _refuse_replicas() -> None:
    raise InputError("nn.DataParallel's replicas would all run the original module. Use DistributedDataParallel.")


def _refuse_script() -> None:
    raise InputError("TorchScript would leave the quantization out. Call the wrapper's export, for an ONNX file.")


_REFUSALS = {"_replicate_for_data_parallel": _refuse_replicas, "__prepare_scriptable__": _refuse_script}


class _Hook:
    def __init__(self, controller: Controller, name: str) -> None:
        self._controller, self._name = controller, name
        self.__name__ = name

    def __call__(self, module: Any, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any) -> None:
        getattr(self._controller, self._name)(state, prefix, metadata)


class _Forward:
    def __init__(self, controller: Controller, path: str, module: torch.nn.Module) -> None:
        self.controller, self._path, self._module = controller, path, module
        self.own: Callable[..., Any] | None = vars(module).get("forward")

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """By this name, `inspect.signature` finds the module's own parameters."""
        return self.own or type(self._module).forward.__get__(self._module)

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__", "__code__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._run)(args, kwargs)
        return self._run(args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        forward = self.__wrapped__
        if walk := _active.walks.get(self.controller):
            return walk.visit(self._path, self._module, forward, args, kwargs)
        if (walk := self.controller.start(self._module)) is None:
            return forward(*args, **kwargs)
        with walking(walk):
            result = walk.visit(self._path, self._module, forward, args, kwargs)
        walk.finish(result)
        return result


@contextmanager
def walking(walk: Walk) -> Iterator[None]:
    outer = _active.walks
    _active.walks = outer | {walk.controller: walk}
    try:
        with walk.context():
            yield
    finally:
        _active.walks = outer


def active_walks() -> list[Walk]:
    return list(_active.walks.values())


def controller_of(module: torch.nn.Module) -> Controller | None:
    forward = vars(module).get("forward")
    while forward is not None and not isinstance(forward, _Forward):  # others wrap `forward` too
        forward = getattr(forward, "__wrapped__", None)
    return forward.controller if forward is not None and forward.controller.root is module else None


def check_module(module: object) -> torch.nn.Module:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"Expected a torch.nn.Module as the model, found {type(module).__name__}.")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("The calls of a TorchScript module cannot be seen. Pass the module that it was made from.")
    return module


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The user's own module, from inside what parallel training and `torch.compile` put around it."""
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        return unwrapped(module.module)
    compiled = module._modules.get("_orig_mod")
    return module if compiled is None else unwrapped(compiled)


def without_ranks(module: Any) -> Any:
    """Unwrapped only if there is a DistributedDataParallel around it, a call of which is a collective."""
    inner = module._modules.get("_orig_mod", module) if isinstance(module, torch.nn.Module) else None
    return unwrapped(module) if isinstance(inner, torch.nn.parallel.DistributedDataParallel) else module


def clone(module: torch.nn.Module) -> torch.nn.Module:
    """A deep copy, even if the module holds tensors that it computed, as the older weight_norm does."""
    held = [x for child in module.modules() for x in (*vars(child).values(), *child._buffers.values())]
    memo = {id(x): x.detach().clone() for x in held if isinstance(x, torch.Tensor) and not x.is_leaf}
    try:
        return copy.deepcopy(module, memo)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The model must be copied so that yours stays as it is, and copy.deepcopy fails on it: {error}. "
            "Remove that attribute first."
        ) from error
