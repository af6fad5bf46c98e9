"""An array in .npy form, read row by row from its file."""

from __future__ import annotations

import io
import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError

CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class StoredArray:
    """C-ordered values at an offset in a file. Not a memory map, whose touched pages would stay resident."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def take(self, indices: Sequence[int]) -> np.ndarray:
        rows = np.empty((len(indices), *self.shape[1:]), self.dtype)
        if rows.size:
            # A handle per call: threads share no position, and nothing needs closing later.
            with self.path.open("rb") as file:
                for row, index in zip(rows.reshape(len(indices), -1).view(np.uint8), indices, strict=True):
                    file.seek(self.offset + index * row.nbytes)
                    if file.readinto(row.data) != row.nbytes:
                        raise InputError(f"{self.path} became shorter while it was in use. Run again.")
        return rows

    def whole(self) -> np.ndarray:
        return replace(self, shape=(1, *self.shape)).take([0])[0, ...]


def read_header(stream: IO[bytes], size: int, source: str) -> Header:
    """Leaves `stream`, which holds `size` bytes in all, at the first value."""
    version = np.lib.format.read_magic(stream)
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    # NumPy would read a header of any length before it refuses it.
    length = stream.read(2 if version == (1, 0) else 4)
    limits.ARRAY_HEADER_BYTES.check(count := int.from_bytes(length, "little"), source)
    shape, fortran_order, dtype = read(io.BytesIO(length + stream.read(count)))
    if dtype.hasobject:
        raise InputError(
            f"{source} holds pickled Python objects, which are never loaded. "
            "Save a plain array, such as array.astype(str) for names, or a folder with a file for each row."
        )
    header = Header(shape, dtype, fortran_order and len(shape) > 1)
    limits.ROWS.check(shape[0] if shape else 1, source)
    # An empty axis makes the others cost nothing here, but not in a model.
    limits.ROW_BYTES.check(math.prod(max(size, 1) for size in shape[1:]) * max(dtype.itemsize, 1), source)
    if min(shape, default=0) < 0 or size - stream.tell() < header.nbytes:
        raise ValueError(f"{size - stream.tell()} bytes cannot hold {dtype}{list(shape)}")
    return header


def scratch_file(scratch: Path) -> IO[bytes]:
    """A new file that lasts as long as `scratch` does."""
    scratch.mkdir(parents=True, exist_ok=True)
    return tempfile.NamedTemporaryFile(dir=scratch, prefix="rows-", suffix=".bin", delete=False)


def unpacked(stream: IO[bytes], header: Header, scratch: Path, source: str) -> StoredArray:
    """Copies the values of a stream that cannot seek cheaply, in their stored order."""
    limits.UNPACKED_BYTES.check(header.nbytes, source)
    with scratch_file(scratch) as file:
        if header.nbytes > (free := shutil.disk_usage(scratch).free):
            raise InputError(
                f"{source} unpacks to {header.nbytes:,} bytes, and {scratch} has room for {free:,}. "
                "Save fewer rows, save them with np.savez, which needs no unpacking, or set TMPDIR to a larger disk."
            )
        remaining = header.nbytes
        while remaining:
            if not (chunk := stream.read(min(remaining, CHUNK_BYTES))):
                raise EOFError("the array ends early")
            remaining -= file.write(chunk)
    return StoredArray(Path(file.name), 0, header.shape, header.dtype)


def in_row_order(columns: StoredArray, scratch: Path) -> StoredArray:
    """Rewrites Fortran-ordered values, where each row is scattered over the whole file, a block of rows at a time."""
    count, itemsize = columns.shape[0], columns.dtype.itemsize
    width = math.prod(columns.shape[1:])
    block = max(1, 4 * CHUNK_BYTES // max(1, width * itemsize))
    with columns.path.open("rb") as stream, scratch_file(scratch) as file:
        for start in range(0, count if width else 0, block):
            part = np.empty((width, min(block, count - start)), columns.dtype)
            for position, line in enumerate(part.view(np.uint8)):
                stream.seek(columns.offset + (position * count + start) * itemsize)
                stream.readinto(line.data)
            for row in part.reshape(*columns.shape[:0:-1], -1).T:
                file.write(row.tobytes())
    return StoredArray(Path(file.name), 0, columns.shape, columns.dtype)
