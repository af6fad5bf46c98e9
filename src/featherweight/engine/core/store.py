"""Arrays that methods computed, named by their content and kept on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from featherweight.engine.core.files import atomic_path, discard
from featherweight.engine.core.signature import Arrays


class TensorStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, arrays: Arrays) -> str:
        arrays = {name: np.ascontiguousarray(array) for name, array in sorted(arrays.items())}
        digest = hashlib.sha256()
        for name, array in arrays.items():
            digest.update(f"{name}:{array.dtype}{array.shape}".encode())
            digest.update(array.data)
        key = digest.hexdigest()[:24]
        if key not in self:
            with atomic_path(self._path(key)) as partial:
                save_file(arrays, partial)
        return key

    def __contains__(self, key: str) -> bool:
        return self._path(key).exists()

    def get(self, key: str) -> Arrays:
        return load_file(self._path(key))

    def export(self, keys: Iterable[str], path: Path) -> None:
        """Writes the entries as one safetensors file, whose tensors are named `key/name`."""
        with atomic_path(path) as partial:
            save_file({f"{key}/{name}": array for key in keys for name, array in self.get(key).items()}, partial)

    def absorb(self, path: Path) -> None:
        """Adds the entries of an exported file."""
        entries: dict[str, Arrays] = {}
        for label, array in load_file(path).items():
            key, _, name = label.partition("/")
            entries.setdefault(key, {})[name] = array
        for arrays in entries.values():
            self.put(arrays)

    def keep_only(self, keys: Iterable[str]) -> None:
        for file in set(self.folder.glob("*.safetensors")) - set(map(self._path, keys)):
            discard(file)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"
