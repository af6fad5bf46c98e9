"""A model's outputs, kept on disk so that memory does not grow with the data."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from numpy.lib.format import read_array, write_array

from featherweight.engine.core.errors import FeatherweightError
from featherweight.engine.core.files import discard
from featherweight.engine.core.signature import Arrays


class OutputSpool:
    """Written in order, then read in order any number of times. The file lasts as long as its folder."""

    def __init__(self, folder: Path, batches: Iterable[Arrays]) -> None:
        self._names: list[str] = []
        self._length = 0
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(prefix="outputs-", suffix=".spool", dir=folder)
        self._path = Path(name)
        os.close(descriptor)
        self.extend(batches)

    def extend(self, batches: Iterable[Arrays]) -> None:
        # Unbuffered, so that a full disk shows at the write that met it.
        with self._path.open("ab", buffering=0) as file:
            for outputs in batches:
                self._names = self._names or list(outputs)
                self._length += 1
                try:
                    for output in self._names:
                        array = outputs[output]
                        write_array(file, array.astype(str) if array.dtype.hasobject else array, allow_pickle=False)
                except OSError as error:
                    raise FeatherweightError(
                        f"Could not keep the original's outputs in {self._path.parent}: {error}. "
                        "Free some disk space, or use fewer evaluation rows."
                    ) from error

    def delete(self) -> None:
        discard(self._path)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Arrays]:
        with self._path.open("rb") as file:
            for _ in range(self._length):
                yield {name: read_array(file, allow_pickle=False) for name in self._names}
