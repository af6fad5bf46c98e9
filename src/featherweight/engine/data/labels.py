"""Turns labels as people write them (numbers, class names, folder names) into arrays."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.fitting import listing

if TYPE_CHECKING:
    from featherweight.engine.data.readers.request import Request

_TRUTH = {"false": 0, "true": 1}
_NAME_THEM = "Give all the model's classes in order, as --classes A,B,C or --classes FILE"
_PYTHONS_ORDER = "the order of torchvision and scikit-learn (capitals first, 10 before 2)"


def class_count(signature: Signature) -> int | None:
    """How many classes the model has, if it declares that. scikit-learn's exports give the answer, then the scores."""
    for spec in signature.outputs[:2]:
        if spec.dtype.kind in "OU" or (spec.dtype.kind == "i" and spec.dtype.itemsize > 1):
            continue
        sizes = list((spec.shape or ())[1:])
        if len(sizes) > 2 and sizes[1:] == [1] * len(sizes[1:]):  # the network ends in a global pool
            sizes = sizes[:1]
        return max(sizes[-1], 2) if sizes and isinstance(sizes[-1], int) else None
    return None


def as_labels(values: np.ndarray, request: Request, source: str) -> np.ndarray:
    """Numbers stay as they are, unless --classes lists them; text is read as numbers or as class names."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise InputError(f"Labels must be finite, but row {row} of {source} has {values[row]}. Remove that row.")
    if values.dtype.kind in "biuf":
        if (request.reading.class_names or request.reading.numbering == "sorted") and values.ndim == 1:
            return from_texts([f"{value:.17g}" for value in values.tolist()], request, source)
        return values if values.dtype.kind == "f" else values.astype(np.int64)
    if values.dtype.kind not in "US" or values.size != len(values):
        raise InputError(
            f"Labels must be numbers or one class name per row, but {source} has {values.dtype}{list(values.shape)}."
        )
    texts = (text.decode(errors="replace") if isinstance(text, bytes) else text for text in values.ravel().tolist())
    return from_texts([text.strip() for text in texts], request, source)


def from_texts(texts: Sequence[str], request: Request, source: str) -> np.ndarray:
    try:
        numbers = np.array([float(text) for text in texts])
    except ValueError:
        pass
    else:
        if not np.isfinite(numbers).all():
            return as_labels(numbers, request, source)  # refuses
        if (numbers != np.round(numbers)).any() or np.abs(numbers).max() >= 2**53:
            return numbers
        texts = [str(int(number)) for number in numbers]
    indices = class_indices(set(texts), request, f"the labels of {source}")
    return np.array([indices[text] for text in texts], np.int64)


def class_indices(names: Iterable[str], request: Request, source: str) -> dict[str, int]:
    """The class index of each name: by the model's names, as a number, or in sorted order."""
    ordered, known = sorted(names), request.class_names or ()
    if request.reading.numbering == "sorted":
        return _in_sorted_order([[name] for name in ordered], request, source)
    numeric = {name: int(name) for name in ordered if re.fullmatch(r"-?\d{1,18}", name)}
    words = [name for name in ordered if name not in numeric]
    if not words:
        return _numbers(numeric, known, request, source)
    if {name.casefold() for name in ordered} <= _TRUTH.keys() - set(map(_plain, known)):
        return {name: _TRUTH[name.casefold()] for name in ordered}
    if known:
        return _numbers(numeric, known, request, source) | _look_up(words, known, source)
    spellings: dict[str, list[str]] = {}
    for name in ordered:
        spellings.setdefault(_plain(name), []).append(name)
    classes = sorted(spellings.values(), key=max)
    if numeric:
        raise InputError(
            f"The model does not name its classes, and {source} ({listing(ordered)}) can be ordered in several ways. "
            f"{_NAME_THEM}, or pass --classes sorted for Python's order, which torchvision and scikit-learn use."
        )
    return _in_sorted_order(classes, request, source)


def _numbers(numeric: dict[str, int], known: Sequence[str], request: Request, source: str) -> dict[str, int]:
    """A number is its own index, unless the model's classes are named by numbers, these among them."""
    named = {int(name): index for index, name in enumerate(known) if re.fullmatch(r"-?\d{1,18}", name)}
    if not set(numeric.values()) <= named.keys():
        return numeric
    indices = {name: named[number] for name, number in numeric.items()}
    if indices != numeric and not request.reading.class_names:
        request.guesses.tell(f"Reading {source} as the model's class names ({listing(known, 4)}), not as indices.")
    return indices


def _in_sorted_order(classes: list[list[str]], request: Request, source: str) -> dict[str, int]:
    """Each class is a list of its spellings."""
    count, names = class_count(request.signature), [max(group) for group in classes]
    if len(classes) != count and (count or request.reading.numbering != "sorted"):
        raise InputError(
            f"The model does not name its classes, so {source} ({listing(names)}) can only be numbered in sorted "
            f"order, which takes one name per class: found {len(classes)}, and the model has "
            f"{count or 'an undeclared number'}. {_NAME_THEM}, or use class indices (0, 1, ...) instead of names."
        )
    if request.reading.numbering is None:
        order = "sorted order" if names == sorted(names, key=_as_people_sort) else _PYTHONS_ORDER
        request.guesses.tell(f"Numbering the classes in {order}: {listing(names, 4)}. --classes changes that.")
    return {name: index for index, group in enumerate(classes) for name in group}


def _look_up(words: Sequence[str], class_names: Sequence[str], source: str) -> dict[str, int]:
    exact: dict[str, set[int]] = {}
    whole: dict[str, set[int]] = {}
    synonyms: dict[str, set[int]] = {}
    for index, name in enumerate(class_names):
        exact.setdefault(name, set()).add(index)
        whole.setdefault(_plain(name), set()).add(index)
        # ImageNet's names are lists, at times after an id: "n01440764 tench, Tinca tinca".
        for synonym in re.sub(r"^([a-z]\d+)\s", r"\1,", name).split(","):
            synonyms.setdefault(_plain(synonym), set()).add(index)
    matches = {word: exact.get(word) or whole.get(_plain(word)) or synonyms.get(_plain(word), set()) for word in words}
    if unknown := [word for word, found in matches.items() if not found]:
        raise InputError(
            f"Found {listing(unknown)} among {source}, but the model's classes are {listing(class_names)}. "
            "Use those names or class indices (0, 1, ...), or give your own names in the model's order as --classes."
        )
    for word, found in matches.items():
        if len(found) > 1:
            raise InputError(f"{word!r} among {source} names classes {listing(sorted(found))}. Use the index instead.")
    return {word: min(found) for word, found in matches.items()}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def _as_people_sort(name: str) -> str:
    """Whatever the letter case, and with 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())
