"""`report.json`."""

from __future__ import annotations

import json
from typing import Any

from featherweight.engine.core.plain import to_plain


def to_json(report: Any) -> str:
    """A dataclass that has a `version`, as strict JSON: infinities and NaN become null."""
    fields = {"version": report.version} | to_plain(report, lambda _: None)
    return json.dumps(fields, indent=2, allow_nan=False) + "\n"
