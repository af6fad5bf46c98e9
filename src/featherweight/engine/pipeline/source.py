"""Opens whatever a user calls a model."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from featherweight.engine.backends.huggingface import is_pretrained, open_pretrained
from featherweight.engine.backends.onnx.files import read_model, save_proto, signature_of
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.preprocessor import Preprocessor


@dataclass
class Source:
    name: str
    signature: Signature
    preprocessor: Preprocessor | None
    _to_onnx: Callable[[], Artifact]

    @cached_property
    def artifact(self) -> Artifact:
        """The float ONNX file. An export waits until it is asked for, so that the data is checked first."""
        return self._to_onnx()

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.preprocessor.class_names if self.preprocessor else None


def open_source(model: object, scratch: Path, progress: Progress) -> Source:
    copy = scratch / f"{uuid.uuid4().hex}.onnx"
    if isinstance(model, onnx.ModelProto):
        save_proto(model, copy)
        return _from_file(model.graph.name or "model", copy)
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"Expected an .onnx file, a Hugging Face folder or id, or a ModelProto, found {type(model).__name__}. "
            "Export the model to ONNX, or save it with save_pretrained."
        )
    name = os.fspath(model)
    if not is_pretrained(name):
        return _from_file(name, Path(name))
    with progress.task("Opening the model"):
        pretrained = open_pretrained(name)

    def export() -> Artifact:
        with progress.task("Exporting to ONNX"):
            pretrained.export(copy)
        return read_model(copy)[1]

    return Source(name, pretrained.signature, pretrained.preprocessor, export)


def _from_file(name: str, path: Path) -> Source:
    model, artifact = read_model(path)
    return Source(name, signature_of(model), None, lambda: artifact)
