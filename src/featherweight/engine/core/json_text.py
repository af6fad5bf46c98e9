"""JSON from outside, within the limits."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.engine.core import limits

# A string may lack its closing quote, so that no text is scanned twice.
_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)
_CHUNK = 1 << 20


def check_nesting(text: str, source: str) -> None:
    """Python's parser recurses, and so does whatever walks its result."""
    if text.count("[") + text.count("{") <= limits.NESTING.most:
        return
    brackets, depth = np.frombuffer(_ALL_BUT_BRACKETS.sub("", text).encode(), np.uint8), 0
    for start in range(0, len(brackets), _CHUNK):
        depths = depth + np.cumsum(np.where(np.isin(brackets[start : start + _CHUNK], list(b"[{")), 1, -1))
        limits.NESTING.check(depths.max(), source)
        depth = depths[-1]


def parse_json(content: str | bytes, source: str) -> Any:
    """Raises `InputError` past a limit, and another `ValueError` for what is not JSON."""
    text = content if isinstance(content, str) else content.decode(json.detect_encoding(content))
    check_nesting(text, source)
    return json.loads(text)


def read_json(path: Path) -> Any:
    limits.DOCUMENT_BYTES.check(path.stat().st_size, str(path))
    return parse_json(path.read_bytes(), str(path))
