"""Cuts a file where its content says, so that the weights that two models share give the same pieces."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

_MIXER, _MARK = np.uint64(0x9E3779B97F4A7C15), 1
_RARITY_BITS, _SHORTEST_PIECE = 18, 4096
_BLOCK = 1 << 24


def pieces_of(file: Path) -> Iterator[np.ndarray]:
    rest = np.empty(0, np.uint8)
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK):
            data, start = np.concatenate([rest, np.frombuffer(block, np.uint8)]), 0
            for end in _marks(data):
                if end - start >= _SHORTEST_PIECE:
                    yield data[start:end]
                    start = end
            rest = data[start:]
            if len(rest) >= _BLOCK:  # such as a long run of zeros
                yield rest
                rest = rest[:0]
    if len(rest):
        yield rest


def _marks(data: np.ndarray) -> list[int]:
    """The offsets at which eight bytes hash to a rare value. They move with the bytes around them."""
    found = []
    for offset in range(min(8, len(data))):
        words = data[offset : offset + (len(data) - offset) // 8 * 8].view("<u8")
        found += (np.flatnonzero((words * _MIXER) >> np.uint64(64 - _RARITY_BITS) == _MARK) * 8 + offset).tolist()
    return sorted(found)
