"""Makes gradient checkpointing recompute a block as its first run went.

A block is recomputed during the backward pass, outside any walk, so its layers would lose their names and quantizers
and the gradients would be silently wrong. torch has no hook for that. While a pass that needs gradients is under way,
the two functions behind `torch.utils.checkpoint.checkpoint` are therefore given a block that resumes the walk.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.checkpoint as library

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.walking.attachment import active_walks, walking

_lock = threading.Lock()
_users = 0
_originals: dict[str, Any] = {}


@contextmanager
def resumable_checkpoints() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            _originals.update({name: getattr(library, name) for name in _REPLACEMENTS})
            vars(library).update(_REPLACEMENTS)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                vars(library).update(_originals)


def _resuming(block: Callable[..., Any], arguments: Any) -> Callable[..., Any]:
    with torch._C.DisableTorchFunction():
        marks = [(walk.fork(), [*map(walk.tag, tensors_in(arguments))]) for walk in active_walks()]

    def resumed(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for mark, tags in marks:
                walk = mark.fork()
                with torch._C.DisableTorchFunction():
                    for tensor, tag in zip(tensors_in((args, kwargs)), tags, strict=False):
                        walk.set_tag(tensor, tag)
                stack.enter_context(walking(walk))
            return block(*args, **kwargs)

    return resumed


def _without_reentry(block: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The first run is the caller's; this block is only for recomputing."""
    return _originals["_checkpoint_without_reentrant_generator"](_resuming(block, (args, kwargs)), *args, **kwargs)


class _Reentrant(library.CheckpointFunction):
    @classmethod
    def apply(cls, block: Callable[..., Any], *args: Any) -> Any:
        runs = iter([block])
        resumed = _resuming(block, args)
        return _originals["CheckpointFunction"].apply(lambda *inputs: next(runs, resumed)(*inputs), *args)


_REPLACEMENTS = {"_checkpoint_without_reentrant_generator": _without_reentry, "CheckpointFunction": _Reentrant}
