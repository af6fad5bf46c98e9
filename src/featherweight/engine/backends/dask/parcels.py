"""Models and rows as pieces that are named by their content, so that a worker is sent only those that it lacks."""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from featherweight.engine.backends.onnx import files
from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.backends.onnx.protos import to_ir
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.executor import Runnable, Shard
from featherweight.engine.core.pieces import pieces_of
from featherweight.engine.core.roles import Format

Files = Mapping[str, tuple[str, ...]]
"""By their paths from one folder, the main file first: the keys of their pieces."""

_BUNDLE_BYTES = 1 << 25


class Piece(NamedTuple):
    path: Path
    offset: int
    size: int

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


class Parcel(NamedTuple):
    files: Files
    pieces: Mapping[str, Piece]

    def bundles(self, held: Container[str]) -> Iterator[tuple[str, ...]]:
        """The keys of the other pieces, in groups that are worth a message each."""
        keys, size = list[str](), 0
        for key, piece in self.pieces.items():
            if key not in held:
                keys.append(key)
                size += piece.size
            if size >= _BUNDLE_BYTES:
                yield tuple(keys)
                keys, size = [], 0
        if keys:
            yield tuple(keys)


class TravellingModel(OnnxModel):
    """A float model on a worker, where it is only streamed."""

    @staticmethod
    def pack(model: OnnxModel) -> Path:
        return files.write_borrowing(model._model.clone(), model._scratch).path

    @classmethod
    def unpack(cls, path: Path, libraries: Sequence[Path]) -> TravellingModel:
        return cls(to_ir(onnx.load(path, load_external_data=False)), {}, path.parent, False, libraries=libraries)


class Parcels:
    """It keeps no piece, but reads each from its file when it is to be sent."""

    def __init__(self) -> None:
        self._models: dict[Path | Format, Parcel] = {}
        self._cuts: dict[Path, list[tuple[str, Piece]]] = {}
        self.shard_keys: dict[Shard, str] = {}
        """Of those that were read before."""

    def of_model(self, model: Runnable | Format) -> Parcel:
        if (known := model.path if isinstance(model, Runnable) else model) not in self._models:
            assert isinstance(known, Path | OnnxModel)
            path = known if isinstance(known, Path) else TravellingModel.pack(known)
            self._models[known] = self.of_files({_name(x, path): x for x in files.read_model(path)[1].files})
        return self._models[known]

    def of_files(self, paths: Mapping[str, Path]) -> Parcel:
        names = {name: tuple(key for key, _ in self._cut(path)) for name, path in paths.items()}
        return Parcel(names, {key: piece for path in paths.values() for key, piece in self._cut(path)})

    def read_shard(self, shard: Shard) -> tuple[str, bytes]:
        """As the model sees its rows, so that a worker needs no reader, tokenizer or image processor."""
        content = b"".join(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL) for batch in shard.read())
        self.shard_keys[shard] = hashlib.sha256(content).hexdigest()[:24]
        return self.shard_keys[shard], content

    def _cut(self, path: Path) -> list[tuple[str, Piece]]:
        if path not in self._cuts:
            found, offset = [], 0
            for piece in pieces_of(path):
                found.append((hashlib.sha256(piece.data).hexdigest()[:24], Piece(path, offset, len(piece))))
                offset += len(piece)
            self._cuts[path] = found
        return self._cuts[path]


def _name(file: Path, model: Path) -> str:
    name = Path(os.path.relpath(file, model.parent))
    if ".." in name.parts:
        raise InputError(f"Workers cannot be sent {model}, whose weights are in {name}. Save it with them beside it.")
    return name.as_posix()
