"""Reads the options that say how to read the data."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, TypedDict

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.class_names import read_class_names
from featherweight.engine.data.reading import ImageOptions, Reading

Numbers = str | float | Sequence[float] | None
_MARKS: dict[str, Literal[".", ","]] = {"point": ".", "comma": ","}


class ReadingOptions(TypedDict, total=False):
    """The keywords that `compress`, `compare` and `inspect` share."""

    input_columns: str | Sequence[str] | None
    label_column: str | None
    classes: str | os.PathLike[str] | Sequence[str] | None
    encoding: str | None
    decimal: str | None
    image_size: str | int | Sequence[int] | None
    resize: str | int | None
    mean: Numbers
    std: Numbers
    color: str | None
    layout: str | None


def parse_reading(given: ReadingOptions) -> Reading:
    if unknown := given.keys() - ReadingOptions.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    columns, classes = given.get("input_columns"), given.get("classes")
    numbering: Any = classes if isinstance(classes, str) and classes in ("sorted", "none") else None
    images = ImageOptions(
        _size(given.get("image_size")),
        _resize(given.get("resize")),
        *_scaling(given.get("mean"), given.get("std")),
        _choice(given.get("color"), "--color", "rgb", "bgr", "grey", gray="grey"),
        _choice(given.get("layout"), "--layout", "nchw", "nhwc"),
    )
    return Reading(
        _names(columns) if isinstance(columns, str) else columns,
        given.get("label_column"),
        None if numbering or classes is None else _classes(classes),
        numbering,
        _encoding(given.get("encoding")),
        _MARKS.get(_choice(given.get("decimal"), "--decimal", *_MARKS)),
        images,
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _choice(value: str | None, option: str, *known: str, **also: str) -> Any:
    if value is not None and str(value).lower() not in (*known, *also):
        raise InputError(f"Expected {option} {'|'.join(known)}, found {value!r}.")
    return value and also.get(value.lower(), value.lower())


def _classes(classes: str | os.PathLike[str] | Sequence[str]) -> list[str]:
    if isinstance(classes, os.PathLike) or (isinstance(classes, str) and _is_file_name(classes)):
        return read_class_names(Path(classes))
    names = _names(classes) if isinstance(classes, str) else list(map(str, classes))
    if len(names) < 2 or not all(names):
        raise InputError(f"Expected two or more names in --classes, such as cat,dog, found {classes!r}.")
    return names


def _is_file_name(text: str) -> bool:
    return "," not in text or os.path.isfile(text)  # noqa: PTH113 (Path.is_file raises for a long list of names)


def _encoding(name: str | None) -> str | None:
    try:
        b"x".decode(name or "utf-8", "ignore")
    except (LookupError, ValueError):
        raise InputError(f"Expected an --encoding such as utf-8, cp1251 or shift_jis, found {name!r}.") from None
    return name


def _size(size: str | int | Sequence[int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    text = "x".join(map(str, size)) if isinstance(size, list | tuple) else str(size)
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,8})\s*(?:[x×,]\s*([1-9]\d{0,8})\s*)?", text.lower())):
        raise InputError(f"Expected an --image-size such as 224, or 48x320 with the height first, found {size!r}.")
    return int(match[1]), int(match[2] or match[1])


def _resize(resize: str | int | None) -> Any:
    if re.fullmatch(r"[1-9]\d{0,8}", str(resize)):
        return int(str(resize))
    if resize not in (None, "crop", "stretch", "pad"):
        raise InputError(f"Expected --resize crop, stretch, pad, or a shorter side such as 256, found {resize!r}.")
    return resize


def _scaling(mean: Numbers, std: Numbers) -> tuple[tuple[float, ...] | None, tuple[float, ...] | None]:
    """For pixels from 0 to 255. Numbers that are all 1 or less are for pixels from 0 to 1."""
    if mean is None and std is None:
        return None, None
    means, stds = _numbers(0 if mean is None else mean, "--mean"), _numbers(1 if std is None else std, "--std")
    if min(stds) <= 0:
        raise InputError(f"Expected a --std above 0, found {std!r}.")
    is_of_bytes = max(map(abs, means + stds)) > 1
    if is_of_bytes and any(0 < abs(x) < 1 for x in means + stds):
        raise InputError(
            f"Expected --mean and --std both for pixels from 0 to 1, or both for pixels from 0 to 255, "
            f"found {mean!r} and {std!r}. Each pixel becomes (pixel - mean) / std."
        )
    scale = 1 if is_of_bytes else 255
    return tuple(float(x * scale) for x in means), tuple(float(x * scale) for x in stds)


def _numbers(given: Any, option: str) -> list[Fraction]:
    text = ",".join(map(str, given)) if getattr(given, "shape", isinstance(given, list | tuple)) else str(given)
    parts = re.split(r"\s*,\s*|\s+", text.strip("[]() "))
    if len(parts) not in (1, 3) or not all(re.fullmatch(r"-?(\d+\.?\d*|\.\d+|\d+/[1-9]\d*)", x) for x in parts):
        raise InputError(f"Expected one number or three for {option}, such as 0.5 or 0.5,0.4,0.3, found {given!r}.")
    return list(map(Fraction, parts))
