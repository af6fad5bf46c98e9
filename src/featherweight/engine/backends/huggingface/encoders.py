"""A model's own tokenizer or image processor, as a plain function."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL.Image import Image

from featherweight.engine.backends.huggingface.library import import_transformers, load_tokenizer, loading
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays

_UNLIMITED = 10**9


class Tokenizer:
    def __init__(self, source: str, config: Any, *, limit: int | None = None, lowercases: bool = False) -> None:
        tokenizer = load_tokenizer(source)
        if tokenizer.pad_token is None:  # decoders are often published without one
            known = getattr(config, "pad_token_id", None)
            tokenizer.pad_token = tokenizer.eos_token if known is None else tokenizer.convert_ids_to_tokens(known)
        self.pad_id: int | None = tokenizer.pad_token_id
        self._tokenizer, self._limit = tokenizer, _token_limit(limit or tokenizer.model_max_length, config)
        self._source, self._lowercases = source, lowercases
        self._lock = threading.Lock()  # a call rewrites the tokenizer's padding settings

    def __call__(self, texts: Sequence[str], pairs: Sequence[str] | None) -> Arrays:
        texts = [text.lower() for text in texts] if self._lowercases else list(texts)
        return _arrays(self._encode(self._tokenizer, texts, None if pairs is None else list(pairs)))

    def words(self, sentences: Sequence[Sequence[str]]) -> tuple[Arrays, np.ndarray]:
        rows = [list(words) for words in sentences]
        encoded = self._encode(self._for_words, rows, None, is_split_into_words=True, padding_side="right")
        owners = [[-1 if word is None else word for word in encoded.word_ids(row)] for row in range(len(rows))]
        return _arrays(encoded), np.array(owners)

    @cached_property
    def _for_words(self) -> Any:
        tokenizer = self._tokenizer
        if not tokenizer.is_fast:
            raise InputError(f"The tokenizer of {self._source} cannot say which word a token is from. Pass .npz data.")
        if getattr(tokenizer, "add_prefix_space", True):
            return tokenizer
        # A byte-level tokenizer would read each word as the rest of the one before.
        with loading("tokenizer", self._source, "Pass .npz data."):
            return import_transformers().AutoTokenizer.from_pretrained(
                self._source, trust_remote_code=False, add_prefix_space=True, pad_token=tokenizer.pad_token
            )

    def _encode(self, tokenizer: Any, *texts: Any, **options: Any) -> Any:
        limits = {"truncation": self._limit is not None, "max_length": self._limit}
        with self._lock:
            return tokenizer(*texts, padding=True, return_attention_mask=True, **limits, **options)


def _arrays(encoded: Any) -> Arrays:
    return {name: np.array(values, np.int64) for name, values in encoded.items()}


def _token_limit(stated: int, config: Any) -> int | None:
    positions = getattr(config, "max_position_embeddings", None) or 0
    if positions > 0 and config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer"):
        positions -= config.pad_token_id + 1  # these number their positions from after the padding id
    return min((int(limit) for limit in (stated, positions) if 0 < limit < _UNLIMITED), default=None)


class ImageProcessor:
    def __init__(self, source: str) -> None:
        with loading("image processor", source, "Save it beside the model with processor.save_pretrained(folder)."):
            transformers = import_transformers()
            # Pillow's resizing, whether or not torchvision is installed, so that results do not depend on it.
            pillow = {"use_fast": False} if transformers.__version__.startswith("4.") else {"backend": "pil"}
            self._processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False, **pillow)

    def __call__(self, images: Sequence[Image]) -> Arrays:
        # Arrays, with the layout stated: the processor would misjudge an image that is 1 or 3 pixels high.
        rows = self._processor([np.array(image) for image in images], input_data_format="channels_last")["pixel_values"]
        if len({row.shape for row in rows}) > 1:
            raise InputError("The image processor leaves these images in different sizes. Use --batch 1.")
        return {"pixel_values": np.stack(rows).astype(np.float32, copy=False)}
