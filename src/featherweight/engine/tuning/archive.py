"""Keeps the very files that each trial was scored on, so that any can be had again without data or a search.

Replaying a plan would need the model's inputs, and rewrites that never change between releases. Files need neither.
They are cut where their content says, so the weights that trials share are stored once, whatever the format.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.store import TensorStore

Files = Mapping[str, Sequence[str]]
"""By name, the main file first: the keys of its pieces."""

_MIXER, _MARK = np.uint64(0x9E3779B97F4A7C15), 1
_RARITY_BITS, _SHORTEST_PIECE = 18, 4096
_BLOCK = 1 << 24


def keep(artifact: Artifact, store: TensorStore) -> Files:
    return {file.name: [store.put({"bytes": piece}) for piece in _pieces(file)] for file in artifact.files}


def rebuild(files: Files, store: TensorStore, folder: Path) -> Artifact:
    """Into a new folder, and under their own names, by which they refer to each other."""
    folder.mkdir()
    paths = [folder / Path(name).name for name in files]
    try:
        for path, keys in zip(paths, files.values(), strict=True):
            with path.open("wb") as file:
                file.writelines(store.get(key)["bytes"].data for key in keys)
    except (FileNotFoundError, SafetensorError) as error:
        raise InputError(
            f"A trial's weights are missing from {store.folder}, or damaged: {error}. Copy the whole workspace."
        ) from error
    return Artifact(paths[0], tuple(paths[1:]))


def _pieces(file: Path) -> Iterator[np.ndarray]:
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
