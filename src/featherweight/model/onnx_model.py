"""The wrapper of an ONNX model."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path

import onnx

from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.onnx.files import publish, read_model, save_proto
from featherweight.engine.backends.torch.ranks.writing import write_once
from featherweight.engine.core.files import Scratch
from featherweight.model.base import BaseModel


class ONNXModel(BaseModel):
    def __init__(self, root: object) -> None:
        self.source = _checked(root)
        """The file until `model` is read, and from then on the proto, which its user may have edited."""

    @property
    def model(self) -> onnx.ModelProto:
        if isinstance(self.source, Path):
            self.source = load_proto(self.source)
        return self.source

    @model.setter
    def model(self, root: object) -> None:
        self.source = _checked(root)

    def framework(self) -> str:
        return "onnxruntime"

    def restored(self, path: Path) -> ONNXModel:
        trial = load_proto(path)
        if [x.name for x in trial.graph.output] != [x.name for x in self.model.graph.output]:
            raise ArgumentError("The history is of another model: its outputs have other names than this one's.")
        return ONNXModel(trial)

    def save(self, root: str | os.PathLike[str]) -> None:
        """Writes the file `root`, atomically. Weights of 2 GB or more go in a second file beside it."""
        if Path(root).is_dir():
            raise ArgumentError(f"Expected a file name, found the folder {root}. Try {Path(root, 'model.onnx')}.")
        write_once(self, Path(root), lambda: self._write(Path(root)))

    def _write(self, path: Path) -> None:
        with closing(Scratch()) as scratch:
            if isinstance(self.source, Path):
                artifact = read_model(self.source)[1]
            else:
                artifact = save_proto(self.source, scratch.path / "model.onnx")
            publish(artifact, path)


def load_proto(path: Path) -> onnx.ModelProto:
    return onnx.load(path, format="protobuf")  # or it would be guessed from the file's suffix


def _checked(root: object) -> Path | onnx.ModelProto:
    if isinstance(root, onnx.ModelProto):
        return root
    if not isinstance(root, str | os.PathLike):
        raise ArgumentError(
            f"Expected an .onnx file, an onnx.ModelProto or a torch.nn.Module, found {type(root).__name__}."
        )
    return read_model(Path(root))[1].path.absolute()
