"""Opens a model far enough to check data against it, and exports it on request."""

from __future__ import annotations

import inspect
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from featherweight.engine.backends.huggingface.encoders import ImageProcessor, Tokenizer
from featherweight.engine.backends.huggingface.library import import_transformers, load_config, loading
from featherweight.engine.backends.huggingface.sentence_modules import SentenceModules, read_modules
from featherweight.engine.backends.isolation.process import child_environment
from featherweight.engine.core.errors import FeatherweightError, InputError
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec
from featherweight.engine.data.embeddings import SENTENCE_EMBEDDING
from featherweight.engine.data.padding import TOKEN_INPUTS
from featherweight.engine.data.preprocessor import Preprocessor

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_MODEL_FILE = re.compile(r".*\.(onnx|ort|pt[2h]?|json|params|bin|safetensors|ckpt|h5|pb|tflite|xml|mindir|pkl|npz)")


def is_pretrained(source: str | Path) -> bool:
    """Whether `source` is a saved model's folder, or looks like a hub id rather than a missing file."""
    path = Path(source)
    if path.exists():
        return (path / "config.json").is_file()
    return _HUB_ID.fullmatch(_hub_id(source)) is not None and not _MODEL_FILE.fullmatch(path.name.lower())


def _hub_id(source: str | Path) -> str:
    return source.as_posix() if isinstance(source, Path) else source


@dataclass(frozen=True)
class Pretrained:
    source: str
    signature: Signature
    preprocessor: Preprocessor
    loader: str
    """The transformers class that loads the weights."""
    pad_id: int | None = None
    modules: SentenceModules | None = None

    def export(self, path: Path) -> None:
        """Writes an ONNX file that was checked against torch. A child process does it, and takes its memory along."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as name:
            folder = Path(name).resolve()
            job: dict[str, Any] = {"source": self.source, "loader": self.loader, "pad_id": self.pad_id}
            job |= {"file": path.name, "output": self.signature.outputs[0].name}
            job["head"] = self.modules and (self.modules.pooling, self.modules.steps)
            (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
            for purpose, batch in zip(("trace", "check"), self._samples(), strict=True):
                inputs: dict[str, Any] = {spec.name: batch[spec.name] for spec in self.signature.inputs}
                np.savez(folder / f"{purpose}.npz", **inputs)
            self._run_exporter(folder)
            # Weights over 2 GB lie in a second file, which must be in place before the model that names it.
            for file in sorted((folder / "out").iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.with_name(file.name))

    def _samples(self) -> tuple[Arrays, Arrays]:
        """Two batches that differ in every free axis. Both have padding, so that the mask is traced and checked."""
        if encode := self.preprocessor.encode_text:
            texts = ["good", "not a good film", "a long and very dull film , but not a bad one"]
            return encode(texts[:2], None), encode(texts, texts[::-1])
        assert self.preprocessor.encode_images
        noise = np.random.default_rng(0).integers(0, 256, (5, 256, 256, 3), np.uint8)
        images = [Image.fromarray(pixels) for pixels in noise]
        return self.preprocessor.encode_images(images[:2]), self.preprocessor.encode_images(images[2:])

    def _run_exporter(self, folder: Path) -> None:
        environment = child_environment() | {"PYTHONUTF8": "1"}
        command = [sys.executable, "-P", "-m", f"{__package__}.exporter", str(folder)]
        child = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if (refusal := folder / "refusal.txt").exists():
            raise InputError(refusal.read_text(encoding="utf-8"))
        if child.returncode:
            last = child.stderr.decode(errors="replace").strip().splitlines()[-1:] or ["it may have run out of memory"]
            raise FeatherweightError(f"The export of {self.source} stopped with code {child.returncode}: {last[0]}")


def open_pretrained(source: str | Path) -> Pretrained:
    """Loads the configuration and the preprocessing, but not the weights."""
    folder = Path(source)
    name = str(folder.resolve()) if folder.is_dir() else _hub_id(source)
    config = load_config(name)
    architecture = next(iter(config.architectures or ()), "model of no stated class")
    task = re.search("For(Sequence|Image|Token)Classification", architecture)
    modules = None if task else read_modules(name, getattr(config, "hidden_size", 0))
    if not task and not modules:
        raise InputError(
            "Only classifiers of texts, tokens and images, and sentence-transformers models (with modules.json) are "
            f"exported, and by `compress` causal language models, but {name} is a {architecture}. "
            "Export it to ONNX yourself (torch.onnx.export), and pass that file with .npz data."
        )
    if folder.is_dir() and not any(folder.glob("*.safetensors")):
        raise InputError(
            f"{name} has no .safetensors weights, and pickled ones are never loaded. "
            "Save the model again with a current model.save_pretrained(folder)."
        )
    if modules:
        return _open_encoder(name, config, architecture, modules)
    assert task
    return _open_classifier(name, config, task[1])


def _open_classifier(name: str, config: Any, unit: str) -> Pretrained:
    axes = ("batch", "tokens") if unit == "Token" else ("batch",)
    logits = TensorSpec("logits", np.dtype(np.float32), (*axes, config.num_labels))
    classes, loader = Preprocessor(class_names=_class_names(config)), f"AutoModelFor{unit}Classification"
    if unit == "Image":
        processor = ImageProcessor(name)
        signature = Signature((_pixel_spec(processor),), (logits,))
        return Pretrained(name, signature, replace(classes, encode_images=processor), loader)
    tokenizer = Tokenizer(name, config)
    inputs = _token_specs(name, tokenizer, config, f"MODEL_FOR_{unit.upper()}_CLASSIFICATION_MAPPING")
    preprocessor = replace(classes, encode_text=tokenizer, encode_words=tokenizer.words if unit == "Token" else None)
    return Pretrained(name, Signature(inputs, (logits,)), preprocessor, loader, tokenizer.pad_id)


def _open_encoder(name: str, config: Any, architecture: str, modules: SentenceModules) -> Pretrained:
    tokenizer = Tokenizer(name, config, limit=modules.token_limit, lowercases=modules.lowercases)
    output = TensorSpec(SENTENCE_EMBEDDING, np.dtype(np.float32), ("batch", modules.width))
    signature = Signature(_token_specs(name, tokenizer, config, "MODEL_MAPPING"), (output,))
    loader = "AutoModelForTextEncoding" if architecture.endswith("EncoderModel") else "AutoModel"  # T5 has a decoder
    return Pretrained(name, signature, Preprocessor(encode_text=tokenizer), loader, tokenizer.pad_id, modules)


def _token_specs(name: str, tokenizer: Tokenizer, config: Any, classes: str) -> tuple[TensorSpec, ...]:
    """`classes` is the table in which transformers finds the model's class."""
    with loading("model class", name, "A newer transformers may know it."):
        accepted = inspect.signature(getattr(import_transformers(), classes)[type(config)].forward)
        produced = tokenizer(["text"], None)
    return tuple(
        TensorSpec(key, np.dtype(np.int64), ("batch", "tokens"))
        for key in TOKEN_INPUTS
        if key in produced and key in accepted.parameters
    )


def _class_names(config: Any) -> list[str]:
    return [str(config.id2label.get(index, index)) for index in range(config.num_labels)]


def _pixel_spec(processor: ImageProcessor) -> TensorSpec:
    wide, tall = (processor([Image.new("RGB", size)])["pixel_values"] for size in ((320, 240), (240, 320)))
    if wide.shape != tall.shape:
        raise InputError(
            "The model's image processor does not resize to one size, which the export needs. "
            "Set its size, or export the model to ONNX yourself and pass .npz data."
        )
    return TensorSpec("pixel_values", np.dtype(np.float32), ("batch", *wide.shape[1:]))
