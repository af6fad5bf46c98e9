"""Opens whatever a user calls a model."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from featherweight.engine.backends.huggingface import is_pretrained, open_pretrained
from featherweight.engine.backends.huggingface.revision import revision_of
from featherweight.engine.backends.mxnet import is_mxnet_model
from featherweight.engine.backends.onnx.files import read_model, save_proto
from featherweight.engine.backends.onnx.interface import class_names_of, signature_of
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Artifact, Format, Runtime
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.preprocessor import Preprocessor
from featherweight.engine.pipeline import torch_source

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.exporting.live import LiveModule


@dataclass
class Source:
    name: str
    signature: Signature
    preprocessor: Preprocessor | None
    _write: Callable[[], Artifact]
    runtime: Runtime = field(default_factory=OnnxRuntime)
    native: Format | None = None
    """The model in its own framework, if it is not to go by way of ONNX."""
    revision: Callable[[], str | None] | None = None
    """Of a model whose export is slow: what changes when the model does."""

    @cached_property
    def artifact(self) -> Artifact:
        """The float model's file. An export waits until it is asked for, so that the data is checked first."""
        return self._write()

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.preprocessor.class_names if self.preprocessor else None


def open_source(model: object, scratch: Path, progress: Progress) -> Source:
    copy = scratch / f"{uuid.uuid4().hex}.onnx"
    if is_mxnet_model(model):
        raise InputError("An MXNet model does not declare the shapes of its inputs. Pass some rows as --data.")
    if isinstance(model, onnx.ModelProto):
        save_proto(model, copy)
        return from_file(model.graph.name or "model", copy)
    if torch_source.is_program(model):
        return _from_program("ExportedProgram", model, copy, progress)
    if not isinstance(model, str | os.PathLike):
        torch_source.refuse_weights(model)
        if torch_source.module_in(model) is not None:
            raise InputError("A module does not declare its inputs. Pass torch.export.export(module, example_inputs).")
        raise InputError(
            "Expected an .onnx or .pt2 file, a Hugging Face folder or id, a ModelProto or a torch.nn.Module, "
            f"found {type(model).__name__}. Export the model to ONNX, or save it with save_pretrained."
        )
    name = os.fspath(model)
    torch_source.refuse_weights(Path(name))
    if Path(name).suffix.lower() == ".pt2":
        return _from_program(name, Path(name), copy, progress)
    if not is_pretrained(name):
        return from_file(name, Path(name))
    with progress.task("Opening the model"):
        pretrained = open_pretrained(name)

    def export() -> Artifact:
        with progress.task("Exporting to ONNX"):
            pretrained.export(copy)
        return read_model(copy)[1]

    return Source(name, pretrained.signature, pretrained.preprocessor, export, revision=partial(revision_of, name))


def export_live(live: LiveModule, datasets: Sequence[Dataset], scratch: Path, progress: Progress) -> Source:
    """The datasets were read against `live.signature`, and decide which axes are free."""
    path = scratch / f"{uuid.uuid4().hex}.onnx"
    with progress.task("Exporting to ONNX"):
        live.export(datasets, path)
    return from_file(live.name, path)


def _from_program(name: str, program: object, path: Path, progress: Progress) -> Source:
    with progress.task("Exporting to ONNX"):
        torch_source.write_program(program, name, path)
    return from_file(name, path)


def from_file(name: str, path: Path) -> Source:
    model, artifact = read_model(path)
    names = class_names_of(model)
    return Source(name, signature_of(model), Preprocessor(class_names=names) if names else None, lambda: artifact)
