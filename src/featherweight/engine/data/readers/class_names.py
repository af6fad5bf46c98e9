"""A file that lists a model's classes."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.json_text import parse_json
from featherweight.engine.data.readers.lines import read_lines

_NUMBERED = re.compile(r"(\d{1,9})\s*[:,;\s]\s*(\S.*)")


def read_class_names(path: Path) -> list[str]:
    """A name on each line, with or without its index; or JSON: a list, names by index, or a config with `id2label`."""
    try:
        lines = [text for line in read_lines(path) if (text := line.strip())]
    except OSError as error:
        raise InputError(f"Cannot read the --classes file {path}: {error.strerror}.") from error
    if path.suffix.lower() == ".json":
        names = _from_json("\n".join(lines), path)
    else:
        numbered = {match[1]: match[2] for line in lines if (match := _NUMBERED.fullmatch(line))}
        names = (_by_index(numbered) if len(numbered) == len(lines) else None) or lines
    if not names:
        raise InputError(
            f"Expected class names in {path}: one on each line, a JSON list, or a JSON object of names by index from 0."
        )
    return names


def _from_json(text: str, path: Path) -> list[str] | None:
    try:
        found = parse_json(text, str(path))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The --classes file {path} is not JSON: {error}.") from error
    if isinstance(found, dict):
        found = found.get("id2label", found)
    if isinstance(found, list):
        found = dict(enumerate(found))
    if not isinstance(found, dict):
        return None
    if all(isinstance(index, int) for index in found.values()) and not all(str(key).isdecimal() for key in found):
        return _by_index({index: name for name, index in found.items()})  # torchvision's class_to_idx
    return _by_index({key: ", ".join(map(str, x)) if isinstance(x, list) else x for key, x in found.items()})


def _by_index(names: dict[Any, Any]) -> list[str] | None:
    """None unless the keys count from 0."""
    by_text = {str(key).lstrip("0") or "0": str(name) for key, name in names.items()}
    indices = list(map(str, range(len(names))))
    return [by_text[index] for index in indices] if by_text.keys() == set(indices) else None
