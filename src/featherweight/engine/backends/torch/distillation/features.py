"""Captures the outputs of a model's layers, one forward pass at a time."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.distillation.relay import Relay, is_graph_deferred
from featherweight.engine.backends.torch.distillation.taps import Tap

# Bounds on what a loop that never asks for the features can leave here.
_MOST_PASSES, _MOST_LOOSE_CALLS = 8, 64


@dataclass
class _Snapshot:
    leaves: list[Any]
    structure: Any
    is_deferred: bool


@dataclass(eq=False)
class _Pass:
    learns: bool
    is_loose: bool = False
    """Its layers ran outside a call of the model, as after `model.forward(x)`, so its start is unknown."""
    calls: dict[Tap, list[_Snapshot]] = field(default_factory=lambda: defaultdict(list))
    results: list[weakref.ref[torch.Tensor]] = field(default_factory=list)

    def returned(self) -> set[int]:
        """The ids of those of its results that are still in use."""
        return {id(tensor) for result in self.results if (tensor := result()) is not None}


@dataclass(frozen=True)
class Features:
    calls: dict[Tap, list[torch.Tensor]]
    """For each layer that ran, a tensor per call."""
    is_loose: bool = False


class Capture:
    """With `unseen`, its copies are hidden from function modes.

    A simulation would count a copy as another reader of the tensor, and fuse less. A converted module, though,
    computes some tensors only when it sees them read.
    """

    def __init__(self, root: Any, taps: Sequence[Tap], *, unseen: bool) -> None:
        self._root, self._layers, self._unseen = root, {tap: tap.find(root) for tap in taps}, unseen
        self._handles: list[Any] = []
        self._passes: list[_Pass] = []
        self._open: _Pass | None = None
        self._relay, self._is_paused = Relay(), False
        weakref.finalize(self, _remove, self._handles)

    def attach(self) -> None:
        if self._layers and not self._handles:
            self._handles.append(self._root.register_forward_pre_hook(_Hook(self, "_begin")))
            for tap, layer in self._layers.items():
                self._handles.append(layer.register_forward_hook(_Hook(self, "_record", tap)))
            self._handles.append(self._root.register_forward_hook(_Hook(self, "_end"), always_call=True))

    def detach(self) -> None:
        _remove(self._handles)
        self.clear()

    def clear(self) -> None:
        self._passes, self._open = [], None
        self._relay.clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def take(self, results: Any) -> Features:
        """Of the pass that returned one of these tensors, or else of the last that could have led to them."""
        tensors = list(tensors_in(results))
        graphed = [tensor for tensor in tensors if tensor.requires_grad]
        if not self._passes:
            return Features({})
        ids = set(map(id, tensors))
        chosen = max(reversed(self._passes), key=lambda x: (bool(x.returned() & ids), x.learns == bool(graphed)))
        self._passes.remove(chosen)
        self._relay.clear()
        calls = {tap: [self._feature(tap, x, graphed) for x in snapshots] for tap, snapshots in chosen.calls.items()}
        return Features(calls, chosen.is_loose)

    def _feature(self, tap: Tap, snapshot: _Snapshot, results: list[torch.Tensor]) -> torch.Tensor:
        leaves = [
            self._relay.stand_in((tap, index), leaf, results)
            if snapshot.is_deferred and torch.is_tensor(leaf)
            else leaf
            for index, leaf in enumerate(snapshot.leaves)
        ]
        return tap.feature(tree_unflatten(leaves, snapshot.structure))

    def _begin(self, _: Any) -> None:
        if not _is_recomputing():
            self._open = self._start(is_loose=False)

    def _end(self, output: Any) -> None:
        if self._open is not None:
            self._open.results, self._open = [weakref.ref(tensor) for tensor in tensors_in(output)], None

    def _start(self, *, is_loose: bool) -> _Pass:
        new = _Pass(_learns(), is_loose)
        # An evaluation between a training pass and its loss must not displace that pass.
        kept = [x for x in self._passes if x.learns and (not new.learns or x.returned())]
        self._passes = [*kept, new][-_MOST_PASSES:]
        return new

    def _record(self, tap: Tap, output: Any) -> None:
        with torch._C.DisableTorchFunction() if self._unseen else nullcontext():
            leaves, structure = tree_flatten(tap.part(output))
            if _is_recomputing():
                for index, leaf in enumerate(leaves):
                    if torch.is_tensor(leaf):
                        self._relay.deliver((tap, index), leaf)
                return
            # Copies, since what follows the layer may work in place.
            copies = [leaf.clone() if torch.is_tensor(leaf) else leaf for leaf in leaves]
        loose = (x for x in self._passes if x.is_loose and x.learns == _learns())
        current = self._open or next(loose, None) or self._start(is_loose=True)
        current.calls[tap].append(_Snapshot(copies, structure, current.learns and is_graph_deferred()))
        if current.is_loose:
            del current.calls[tap][: -_MOST_LOOSE_CALLS if current.learns else -1]


class _Hook:
    """In a copy of the model it does nothing and holds nothing."""

    def __init__(self, capture: Capture | None = None, method: str = "", *arguments: Any) -> None:
        self._capture, self._method, self._arguments = capture and weakref.ref(capture), method, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()

    def __call__(self, module: Any, inputs: Any, output: Any = None) -> None:
        if self._capture is not None and not torch.compiler.is_exporting() and not torch.jit.is_tracing():
            (torch.compiler.disable(self._run) if torch.compiler.is_dynamo_compiling() else self._run)(output)

    def _run(self, output: Any) -> None:
        if self._capture and (capture := self._capture()) and not capture._is_paused:
            getattr(capture, self._method)(*self._arguments, output)


def _learns() -> bool:
    return torch.is_grad_enabled() or is_graph_deferred()


def _is_recomputing() -> bool:
    return torch._C._current_graph_task_id() != -1


def _remove(handles: list[Any]) -> None:
    while handles:
        handles.pop().remove()
