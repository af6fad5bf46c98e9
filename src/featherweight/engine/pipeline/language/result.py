"""What compressing a language model hands back: the usual files, and those that it takes to generate."""

from __future__ import annotations

from contextlib import AbstractContextManager
from importlib import resources
from pathlib import Path

from featherweight.engine.backends.onnx import language
from featherweight.engine.core.files import copy_file, write_text
from featherweight.engine.pipeline.output_folder import OutputFolder, check_output_folder
from featherweight.engine.pipeline.result import Result

HUGGING_FACE, EXAMPLE = "huggingface", "generate.py"
BESIDE = "beside"
"""The scratch folder's place for the tokenizer and the Hugging Face model."""
# What transformers would read, were it left from an earlier model: of the tokenizer, in both places, and of the model.
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)
_MODEL_FILES = "model.safetensors", "config.json", "generation_config.json"


class LanguageResult(Result):
    def replace_model(self, out: OutputFolder) -> None:
        with self._replacing(out) as staging:
            self.write_model(staging)

    def write_model(self, folder: Path) -> None:
        super().write_model(folder)
        beside = self._scratch.path / BESIDE
        for file in filter(Path.is_file, beside.rglob("*")):
            copy_file(file, folder / file.relative_to(beside))
        write_text(folder / EXAMPLE, resources.files(language).joinpath(EXAMPLE).read_text("utf-8"))

    def _open(self, folder: Path) -> OutputFolder:
        check_folders(folder, self.inputs)
        return OutputFolder(folder)

    def _replacing(self, out: OutputFolder) -> AbstractContextManager[Path]:
        patterns = *_TOKENIZER_FILES, *(f"{HUGGING_FACE}/{x}" for x in (*_TOKENIZER_FILES, *_MODEL_FILES))
        earlier = [file.relative_to(out.path).as_posix() for x in patterns for file in out.path.glob(x)]
        return out.writing(replaces_result=True, withdrawn=earlier)


def check_folders(folder: Path, inputs: tuple[Path, ...]) -> None:
    for written in (folder, folder / HUGGING_FACE):
        check_output_folder(written, inputs)
