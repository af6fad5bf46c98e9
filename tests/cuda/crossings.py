"""Counts the operations that read from a device, or send to it."""

from collections import Counter
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# On CUDA these make the host wait, to learn a value or the size of their result.
_WAITING = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "_unique2", "bincount"}
_COPYING, _INDEXING = {"_to_copy", "copy_"}, {"index", "index_put_", "index_put", "_index_put_impl_"}
seen = Counter()


def note(function, args, kwargs):
    """Returns whether the operation's result is on the device. Like CUDA, it refuses operands from both sides."""
    name, target = function.overloadpacket.__name__, kwargs.get("device")
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    remote = any(x.device.type not in ("cpu", "meta") for x in tensors)
    stays = not args[0].is_cpu if name == "copy_" else target.type not in ("cpu", "meta") if target else remote
    if not remote and not stays:
        return False
    if name in _WAITING or (name in _COPYING and not stays):
        seen["read", name] += 1
    elif any(x.is_cpu and (x.dim() or name in _COPYING) for x in tensors):
        if name not in _COPYING and not name.endswith("_like") and (name not in _INDEXING or args[0].is_cpu):
            raise RuntimeError(f"Expected all tensors of {function} to be on the same device.")
        seen["sent", name] += 1
    elif name in _INDEXING and any(x is not None and x.dtype == torch.bool for x in args[1]):
        seen["read", name] += 1
    return stays


class _Noting(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        note(function, args, kwargs or {})
        return function(*args, **kwargs or {})


@contextmanager
def counting(device):
    """The emulated device notes its own operations."""
    seen.clear()
    with _Noting() if device.type == "cuda" else nullcontext():
        yield (found := Counter())
    found.update(seen)
