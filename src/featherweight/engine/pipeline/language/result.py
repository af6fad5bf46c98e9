"""What compressing a language model hands back: the usual files, and those that it takes to generate."""

from __future__ import annotations

import os
import shutil
from importlib import resources
from pathlib import Path

from featherweight.engine.backends.onnx import language
from featherweight.engine.backends.onnx.files import publish
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch, copy_file, write_text
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.roles import Artifact
from featherweight.engine.pipeline.result import HISTORY, MODEL, PAGE, PLAN, REPORT, Result
from featherweight.engine.tuning.history import History

HUGGING_FACE, EXAMPLE = "huggingface", "generate.py"
_WEIGHTS = "model.safetensors"


class LanguageResult(Result):
    def __init__(
        self, artifact: Artifact, plan: Plan, history: History, beside: Path, source: str, scratch: Scratch
    ) -> None:
        """`beside` is a folder with the tokenizer and the Hugging Face model."""
        self.artifact, self.plan, self.inputs, self.companions = artifact, plan, (), None
        self._history, self._beside, self._source, self._scratch = history, beside, source, scratch

    def save(self, folder: str | os.PathLike[str]) -> None:
        check_apart(Path(folder), self._source)
        super().save(folder)

    def save_model(self, folder: Path) -> None:
        for stale in (PAGE, REPORT, "plan.safetensors", f"{HUGGING_FACE}/{_WEIGHTS}"):  # of another model
            (folder / stale).unlink(missing_ok=True)
        publish(self.artifact, folder / MODEL)
        # The weights last, so that a folder which has them is whole.
        for file in sorted(filter(Path.is_file, self._beside.rglob("*")), key=lambda file: file.name == _WEIGHTS):
            copy_file(file, folder / file.relative_to(self._beside))
        write_text(folder / EXAMPLE, resources.files(language).joinpath(EXAMPLE).read_text("utf-8"))
        write_text(folder / PLAN, self.plan.to_json())
        write_text(folder / HISTORY, self._history.text)

    def release_scratch(self) -> None:
        for path in set(self._scratch.path.iterdir()) - {*self.artifact.files, self._beside}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def check_apart(folder: Path, source: str) -> None:
    for written in (folder, folder / HUGGING_FACE):
        if written.is_dir() and Path(source).is_dir() and written.samefile(source):
            raise InputError(f"Writing to {folder} would overwrite files of the model {source}. Choose another --out.")
