"""`report.json`."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np


def to_json(report: Any) -> str:
    """A dataclass that has a `version`, as strict JSON: infinities and NaN become null."""
    return json.dumps(_plain({"version": report.version} | asdict(report)), indent=2, allow_nan=False) + "\n"


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
