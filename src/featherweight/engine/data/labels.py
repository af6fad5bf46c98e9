"""Turns labels as people write them (numbers, class names, folder names) into arrays."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.preprocessor import Preprocessor


def class_count(signature: Signature) -> int | None:
    """The number of scores per row in the model's first output, if the model declares it."""
    shape = signature.outputs[0].shape if signature.outputs else None
    return shape[-1] if shape and len(shape) > 1 and isinstance(shape[-1], int) else None


def as_labels(values: np.ndarray, signature: Signature, preprocessor: Preprocessor | None, source: str) -> np.ndarray:
    """Numbers stay as they are; text is read as numbers or as class names."""
    if values.dtype.kind in "biu":
        return values.astype(np.int64)
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(f"Labels must be finite, but row {row} of {source} has {values[row]}. Remove that row.")
        return values
    if values.dtype.kind not in "US" or values.ndim != 1:
        raise InputError(
            f"Labels must be numbers or one class name per row, but {source} has {values.dtype}{list(values.shape)}."
        )
    texts = [(text.decode(errors="replace") if isinstance(text, bytes) else text).strip() for text in values.tolist()]
    try:
        numbers = np.array([float(text) for text in texts])
    except ValueError:
        indices = class_indices(set(texts), signature, preprocessor, f"the labels of {source}")
        return np.array([indices[text] for text in texts], np.int64)
    numbers = as_labels(numbers, signature, preprocessor, source)
    return numbers.astype(np.int64) if (numbers == np.round(numbers)).all() else numbers


def class_indices(
    names: Iterable[str], signature: Signature, preprocessor: Preprocessor | None, source: str
) -> dict[str, int]:
    """The class index of each name. A number is its own index; other names are the model's, or a full sorted set."""
    ordered = sorted(names)
    numeric = {name: int(name) for name in ordered if name.isdecimal()}
    words = [name for name in ordered if name not in numeric]
    if not words:
        return numeric
    if preprocessor and preprocessor.class_names:
        return numeric | _look_up(words, preprocessor.class_names, source)
    count = class_count(signature)
    if not numeric and len(words) == count:
        return {name: index for index, name in enumerate(words)}
    raise InputError(
        f"The model does not name its classes, so {source} ({listing(ordered)}) can only be numbered in sorted order, "
        f"which takes one name per class: found {len(words)}, and the model has {count or 'an undeclared number'}. "
        "Use class indices (0, 1, ...) instead of names."
    )


def _look_up(words: Sequence[str], class_names: Sequence[str], source: str) -> dict[str, int]:
    exact: dict[str, set[int]] = {}
    whole: dict[str, set[int]] = {}
    synonyms: dict[str, set[int]] = {}
    for index, name in enumerate(class_names):
        exact.setdefault(name, set()).add(index)
        whole.setdefault(_plain(name), set()).add(index)
        for synonym in name.split(","):  # ImageNet's names are lists: "tench, Tinca tinca"
            synonyms.setdefault(_plain(synonym), set()).add(index)
    matches = {word: exact.get(word) or whole.get(_plain(word)) or synonyms.get(_plain(word), set()) for word in words}
    if unknown := [word for word, found in matches.items() if not found]:
        raise InputError(
            f"Found {listing(unknown)} among {source}, but the model's classes are {listing(class_names)}. "
            "Use those names, or class indices (0, 1, ...)."
        )
    for word, found in matches.items():
        if len(found) > 1:
            raise InputError(f"{word!r} among {source} names classes {listing(sorted(found))}. Use the index instead.")
    return {word: min(found) for word, found in matches.items()}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
