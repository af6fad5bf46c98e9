"""JSON objects: one on each line, or in one array."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.json_text import check_nesting

_BETWEEN = re.compile(r"[\s,]*")


def parse_records(lines: Sequence[str], source: str) -> tuple[list[dict[str, Any]], list[int]]:
    """The objects, and the line on which each starts. Keys that differ only in case are spelled as they first were."""
    text = "\n".join(lines).rstrip()
    check_nesting(text, source)
    opening = re.match(r"\s*\[\s*(?=[{\]])", text) if text.endswith("]") else None
    position, end = (opening.end(), len(text) - 1) if opening else (0, len(text))
    decoder, spellings = json.JSONDecoder(object_pairs_hook=_without_repeats), dict[str, str]()
    records, starts, line, counted = [], [], 1, 0
    while (gap := _BETWEEN.match(text, position)) and (start := gap.end()) < end:
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, position = decoder.raw_decode(text, start)
        except ValueError as error:
            raise InputError(f"Line {line} of {source} is not JSON ({error}). Write one object per line.") from error
        if not isinstance(record, dict):
            found = text[start:position][:40]
            raise InputError(f'Line {line} of {source} must be an object like {{"text": ...}}, but is {found!r}.')
        alike = {spellings.setdefault(key.casefold(), key): value for key, value in record.items()}
        records.append(alike if len(alike) == len(record) else record)
        starts.append(line)
    return records, starts


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return record
