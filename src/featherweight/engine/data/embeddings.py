"""Finds the sentence embedding among a model's outputs."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.padding import MASK

SENTENCE_EMBEDDING = "sentence_embedding"


def embeds_text(inputs: Collection[str], outputs: Collection[str]) -> bool:
    """By their names, since an embedding has the shape of class scores."""
    return MASK in inputs and re.search("embed|hidden_state", next(iter(outputs), ""), re.IGNORECASE) is not None


def embedding(outputs: Arrays, inputs: Arrays) -> tuple[str, np.ndarray]:
    """The output's name, and one vector per row. A vector per token is averaged over the real tokens."""
    name = SENTENCE_EMBEDDING if SENTENCE_EMBEDDING in outputs else next(iter(outputs))
    vectors = outputs[name]
    if vectors.dtype.kind != "f" or vectors.ndim not in (2, 3) or vectors.shape[-1] < 2:
        raise InputError(
            f"Expected an embedding of each side of a pair, found the output {name}: {vectors.dtype}"
            f"{list(vectors.shape)}. Name the embedding {SENTENCE_EMBEDDING}, or make it the first output."
        )
    if vectors.ndim == 2:
        return name, vectors
    mask = inputs.get(MASK)
    real = (mask != 0 if mask is not None and mask.shape == vectors.shape[:2] else np.ones(vectors.shape[:2], bool))[
        ..., None
    ]
    return name, np.where(real, vectors, 0).sum(1, np.float32) / np.maximum(real.sum(1), 1).astype(np.float32)
