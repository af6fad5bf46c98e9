"""Keeps what a teacher computed, by the content of each input row."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from featherweight.engine.backends.torch.calls import Call

Targets = dict[Any, torch.Tensor]
Compute = Callable[[Call], Targets]

DEFAULT_LIMIT = 2**30
# Roughly what Python and torch spend on a key or a tensor, beside its data.
_OVERHEAD = 512

_logger = logging.getLogger("featherweight")


class Cache:
    """Once full it takes nothing more: under passes over a data set, evicting old rows would leave none to hit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._said: set[str] = set()
        self.clear()

    def clear(self) -> None:
        self.size = 0
        self._entries: dict[bytes, Targets] = {}
        self._has_rows: dict[bytes, bool] = {}

    def get(self, call: Call, compute: Compute) -> Targets:
        rows = next((len(tensor) for tensor in call.tensors if tensor.dim()), 0)
        if (keys := _keys(call, rows)) is None:
            self._warn("cache_teacher has no effect on inputs other than dense tensors, numbers and text.")
            return compute(call)
        form, row_keys = keys
        if self._has_rows.get(form) and (targets := self._by_row(call, row_keys, compute)) is not None:
            return targets
        batch_key = _digest([b"batch", form, *row_keys])
        if batch_key in self._entries:
            return self._entries[batch_key]
        targets = compute(call)
        if form in self._has_rows:
            self._has_rows[form] = False
        elif len(set(row_keys)) > 1 and self._reserve(_OVERHEAD):
            self._has_rows[form] = _stand_alone(call, row_keys, targets, compute)
        if self._has_rows.get(form):
            self._keep_rows(row_keys, targets)
            return targets
        if form in self._has_rows:
            self._warn(
                "The teacher's outputs do not split into independent rows along the first axis, so cache_teacher "
                "keeps whole batches. It helps only if the loader repeats them, without shuffling."
            )
        self._keep(batch_key, targets)
        return targets

    def _by_row(self, call: Call, keys: list[bytes], compute: Compute) -> Targets | None:
        """None if the rows' outputs turn out not to stack."""
        found = {key: self._entries[key] for key in keys if key in self._entries}
        if missing := list({key: row for row, key in enumerate(keys) if key not in found}.values()):
            missing *= 2 if len(missing) == 1 < len(keys) else 1  # a model may squeeze away a batch of one
            computed = compute(_some_rows(call, len(keys), missing))
            if any(tensor.shape[:1] != (len(missing),) for tensor in computed.values()):
                return None
            found |= self._keep_rows([keys[row] for row in missing], computed)
        if len({tuple((name, x.shape) for name, x in row.items()) for row in found.values()}) > 1:
            return None
        return {name: torch.stack([found[key][name] for key in keys]) for name in found[keys[0]]}

    def _keep_rows(self, keys: list[bytes], targets: Targets) -> dict[bytes, Targets]:
        targets = {name: tensor.cpu() for name, tensor in targets.items()}
        rows = {key: {name: tensor[row] for name, tensor in targets.items()} for row, key in enumerate(keys)}
        for key, row in rows.items():
            self._keep(key, row)
        return rows

    def _keep(self, key: bytes, targets: Targets) -> None:
        if self._reserve(_OVERHEAD + sum(tensor.nbytes + _OVERHEAD for tensor in targets.values())):
            with torch.inference_mode(False):
                self._entries[key] = {name: x.detach().to("cpu", copy=True) for name, x in targets.items()}

    def _reserve(self, size: int) -> bool:
        if self.size + size > self._limit:
            self._warn(
                f"The teacher's cache is full at {self._limit:,} bytes, so further rows are computed each time. "
                "Give cache_teacher a larger limit, or turn it off if the inputs are augmented at random."
            )
            return False
        self.size += size
        return True

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _logger.warning(message)


def _keys(call: Call, rows: int) -> tuple[bytes, list[bytes]] | None:
    """A digest of all that the rows share, and one of each row with that. None if the content cannot be read."""
    leaves, structure = tree_flatten((call.args, call.kwargs))
    precision = [torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda")]
    shared, by_row = [repr((structure, precision)).encode()], []
    for leaf in leaves:
        if isinstance(leaf, str | int | float | None):
            shared.append(repr(leaf).encode())
        elif not torch.is_tensor(leaf) or leaf.layout != torch.strided or leaf.is_nested or not leaf.numel():
            return None
        else:
            data = leaf.detach().cpu().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
            if leaf.shape[:1] == (rows,):
                shared.append(repr(("rows", leaf.dtype, leaf.shape[1:])).encode())
                by_row.append(data.reshape(rows, -1))
            else:
                shared += [repr((leaf.dtype, leaf.shape)).encode(), data]
    form = _digest(shared)
    return form, [_digest([form, *(data[row] for data in by_row)]) for row in range(rows)]


def _digest(parts: Sequence[Any]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


def _some_rows(call: Call, rows: int, chosen: list[int]) -> Call:
    return call.map(lambda tensor: tensor[chosen] if tensor.shape[:1] == (rows,) else tensor)


def _stand_alone(call: Call, keys: list[bytes], targets: Targets, compute: Compute) -> bool:
    """Whether rows give the same outputs in other places of a batch of another size. Time steps do not."""
    if any(tensor.shape[:1] != (len(keys),) for tensor in targets.values()):
        return False
    other = max(row for row, key in enumerate(keys) if key != keys[0])
    chosen = [other, 0] if len(keys) > 2 else [other, other, 0]
    try:
        again = compute(_some_rows(call, len(keys), chosen))
    except Exception:  # whatever the teacher's own checks raise
        return False
    return again.keys() == targets.keys() and all(_are_close(again[name], x[chosen]) for name, x in targets.items())


def _are_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Kernels sum in an order that depends on the batch's size."""
    is_coarse = expected.element_size() < 4 or torch.is_autocast_enabled(expected.device.type)
    share = 2e-2 if is_coarse else 1e-4 if expected.is_cpu else 2e-3
    found, expected = found.float(), expected.float()
    # The median, which the huge values of a mask do not move.
    sizes = expected[expected != 0].abs()
    size = sizes.median().nan_to_num(0, 0).item() if sizes.numel() else 0.0
    return found.shape == expected.shape and torch.allclose(found, expected, share, share * size)
