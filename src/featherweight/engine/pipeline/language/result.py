"""What compressing a language model hands back: the usual files, and those that it takes to generate."""

from __future__ import annotations

import os
from contextlib import closing
from importlib import resources
from pathlib import Path

from featherweight.engine.backends.onnx import language
from featherweight.engine.core.files import copy_file, write_text
from featherweight.engine.pipeline.output_folder import OutputFolder, check_output_folder
from featherweight.engine.pipeline.result import Result

HUGGING_FACE, EXAMPLE = "huggingface", "generate.py"
BESIDE = "beside"
"""The scratch folder's place for the tokenizer and the Hugging Face model."""


class LanguageResult(Result):
    def save(self, folder: str | os.PathLike[str]) -> None:
        check_folders(Path(folder), self.inputs)
        with closing(OutputFolder(Path(folder))) as out:
            self.replace_model(out)
            with out.writing() as staging:
                self.write_report(staging)

    def replace_model(self, out: OutputFolder) -> None:
        with out.writing(replaces_result=True, withdrawn=[f"{HUGGING_FACE}/model.safetensors"]) as staging:
            self.write_model(staging)

    def write_model(self, folder: Path) -> None:
        super().write_model(folder)
        beside = self._scratch.path / BESIDE
        for file in filter(Path.is_file, beside.rglob("*")):
            copy_file(file, folder / file.relative_to(beside))
        write_text(folder / EXAMPLE, resources.files(language).joinpath(EXAMPLE).read_text("utf-8"))


def check_folders(folder: Path, inputs: tuple[Path, ...]) -> None:
    for written in (folder, folder / HUGGING_FACE):
        check_output_folder(written, inputs)
