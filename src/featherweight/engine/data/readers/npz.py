"""NumPy's .npz and .npy files, without loading them."""

from __future__ import annotations

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.dataset import Rows
from featherweight.engine.data.readers.arrays import ArrayRows, open_arrays
from featherweight.engine.data.readers.iterables import open_iterable
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.stored import StoredArray, in_row_order, read_header, unpacked

# A zip member's own header: fixed fields, then the lengths of the name and the extra field that follow it.
_MEMBER_HEADER = struct.Struct("<26xHH")
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, TokenError, TypeError, ValueError


def open_npz(path: Path, request: Request) -> Rows:
    with _members(path, request.scratch) as members:
        is_list = len(members) > 2 and list(members) == [f"arr_{index}" for index in range(len(members))]
        if is_list and len(request.signature.inputs) == 1 and not (request.input_columns or request.label_column):
            rows = (_whole(load(), f"{name} of {path}") for name, load in members.items())
            return open_iterable(rows, request, str(path), list(members))  # as np.savez(path, *rows) writes them
        return open_arrays(members, lambda name: members[name](), request, str(path))


def open_npy(path: Path, request: Request) -> ArrayRows:
    array = _only_array(path, request.scratch)
    return ArrayRows([path.name], lambda _: array, request, str(path))


def load_whole(path: Path, scratch: Path) -> np.ndarray | dict[str, np.ndarray]:
    """The array, or the named arrays, of a file that holds a single row or batch."""
    if path.suffix.lower() == ".npy":
        return _whole(_only_array(path, scratch), str(path))
    with _members(path, scratch) as members:
        return {name: _whole(load(), str(path)) for name, load in members.items()}


def _whole(array: StoredArray, source: str) -> np.ndarray:
    limits.ROW_BYTES.check(math.prod(array.shape) * array.dtype.itemsize, source)
    return array.whole()


def _only_array(path: Path, scratch: Path) -> StoredArray:
    with _reported_as_corrupt(path, "np.save"), path.open("rb") as file:
        header = read_header(file, path.stat().st_size, str(path))
        array = StoredArray(path.resolve(), file.tell(), header.shape, header.dtype)
    return in_row_order(array, scratch) if header.fortran_order else array


@contextmanager
def _members(path: Path, scratch: Path) -> Iterator[dict[str, Callable[[], StoredArray]]]:
    with _reported_as_corrupt(path, "np.savez"):
        archive = zipfile.ZipFile(path)
    with archive:
        yield {name: partial(_member, path, archive, info, scratch) for name, info in arrays_in(archive, path).items()}


def arrays_in(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    check_methods(archive, path, "np.savez_compressed")
    found = (x for x in archive.infolist() if x.filename.endswith(".npy") and not x.filename.startswith("__MACOSX/"))
    return {info.filename[:-4]: info for info in found}


def check_methods(archive: zipfile.ZipFile, path: Path, writer: str) -> None:
    """zipfile unpacks the other methods without a bound on memory."""
    if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in archive.infolist()):
        raise InputError(f"{path} was packed by another method than deflate. Write it again with {writer}.")


def _member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo, scratch: Path) -> StoredArray:
    source = f"Array '{info.filename[:-4]}' of {path}"
    with _reported_as_corrupt(path, "np.savez"), archive.open(info) as stream:
        header = read_header(stream, info.file_size, source)
        if info.compress_type == zipfile.ZIP_STORED:
            array = StoredArray(path.resolve(), _start(path, info) + stream.tell(), header.shape, header.dtype)
        else:
            array = unpacked(stream, header, scratch, source)
    return in_row_order(array, scratch) if header.fortran_order else array


def _start(path: Path, info: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(info.header_offset)
        return info.header_offset + _MEMBER_HEADER.size + sum(_MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size)))


@contextmanager
def _reported_as_corrupt(path: Path, writer: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} is not a whole {path.suffix} file ({error}). Write it again with {writer}."
        ) from error
