"""NumPy's .npz and .npy files, without loading them."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.dataset import Rows
from featherweight.engine.data.readers.arrays import ArrayRows, open_arrays
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.stored import StoredArray, in_row_order, read_header, unpacked

# A zip member's own header: fixed fields, then the lengths of the name and the extra field that follow it.
_MEMBER_HEADER = struct.Struct("<26xHH")


def open_npz(path: Path, request: Request) -> Rows:
    with _reported_as_corrupt(path, "np.savez"):
        archive = zipfile.ZipFile(path)
    with archive:
        members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
        return open_arrays(members, lambda name: _member(path, archive, members[name], request), request, str(path))


def open_npy(path: Path, request: Request) -> ArrayRows:
    with _reported_as_corrupt(path, "np.save"), path.open("rb") as file:
        header = read_header(file, path.stat().st_size, str(path))
        array = StoredArray(path.resolve(), file.tell(), header.shape, header.dtype)
    if header.fortran_order:
        array = in_row_order(array, request.scratch)
    return ArrayRows([path.name], lambda _: array, request, str(path))


def _member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo, request: Request) -> StoredArray:
    with _reported_as_corrupt(path, "np.savez"), archive.open(info) as stream:
        header = read_header(stream, info.file_size, f"Array '{info.filename[:-4]}' of {path}")
        if info.compress_type == zipfile.ZIP_STORED:
            array = StoredArray(path.resolve(), _start(path, info) + stream.tell(), header.shape, header.dtype)
        else:
            array = unpacked(stream, header, request.scratch)
    return in_row_order(array, request.scratch) if header.fortran_order else array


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
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, TokenError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole {path.suffix} file ({error}). Write it again with {writer}."
        ) from error
