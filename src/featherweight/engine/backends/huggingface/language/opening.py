"""Opens a causal language model far enough to check the options and the text, and loads its weights on request."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from featherweight.engine.backends.huggingface.library import (
    import_transformers,
    load_config,
    load_model,
    load_tokenizer,
    loading,
    without_outside_code,
)
from featherweight.engine.backends.huggingface.pretrained import is_pretrained
from featherweight.engine.backends.huggingface.sentence_modules import read_modules
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.corpus import Vocabulary


@dataclass(frozen=True)
class Dimensions:
    parameters: int
    vocabulary: int
    width: int
    widest: int
    """The most channels that a layer within a block has."""


@dataclass(frozen=True)
class CausalModel:
    source: str
    config: Any

    @property
    def context(self) -> int | None:
        return context_of(self.config)

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.source)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        tokenizer = self.tokenizer
        begins = tokenizer.bos_token_id is not None and tokenizer("a").input_ids[:1] == [tokenizer.bos_token_id]
        return Vocabulary(
            lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False).input_ids,
            lambda ids: tokenizer.decode(list(ids)),
            (tokenizer.bos_token_id,) * begins,
            () if tokenizer.eos_token_id is None else (tokenizer.eos_token_id,),
        )

    @cached_property
    def dimensions(self) -> Dimensions:
        """From a model without weights, so that nothing large has been fetched."""
        import torch

        advice = "A newer transformers may know it."
        with loading("model class", self.source, advice), without_outside_code(), torch.device("meta"):
            return dimensions_of(
                import_transformers().AutoModelForCausalLM.from_config(self.config, trust_remote_code=False)
            )

    def load(self) -> Any:
        logging = import_transformers().logging
        had_bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            return load_model(self.source, "AutoModelForCausalLM")
        finally:
            if had_bars:
                logging.enable_progress_bar()


def open_causal(model: object) -> CausalModel | None:
    """None unless it is the folder or the id of a causal language model."""
    if not isinstance(model, str | os.PathLike) or not is_pretrained(name := os.fspath(model)):
        return None
    source = str(Path(name).resolve()) if Path(name).is_dir() else Path(name).as_posix()
    config = load_config(source)
    if not any(map(_is_causal_class, config.architectures or ())):
        return None
    if read_modules(source, getattr(config, "hidden_size", 0)):  # a decoder that embeds sentences
        return None
    if getattr(config, "quantization_config", None):
        raise InputError(f"{name} is quantized already. Pass the float model that it was made from.")
    return CausalModel(source, config)


def is_causal(module: object) -> bool:
    """Whether it is a live causal model of transformers."""
    classes = [kind for kind in type(module).__mro__ if kind.__module__.startswith("transformers.")]
    return any(_is_causal_class(kind.__name__) for kind in classes)


def context_of(config: Any) -> int | None:
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    return positions if positions and positions > 0 else None


def dimensions_of(model: Any) -> Dimensions:
    vocabulary, width = model.get_input_embeddings().weight.shape
    tables = {id(x.weight) for x in model.modules() if hasattr(x, "num_embeddings")}
    tables.add(id(getattr(model.get_output_embeddings(), "weight", None)))
    sizes = [max(x.shape) for x in model.parameters() if x.ndim == 2 and id(x) not in tables]
    return Dimensions(sum(x.numel() for x in model.parameters()), vocabulary, width, max(sizes, default=width))


def _is_causal_class(name: str) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
