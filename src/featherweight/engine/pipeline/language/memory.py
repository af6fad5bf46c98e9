"""Whether a run fits in the memory that is free, before its weights are fetched."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

from featherweight.engine.backends.huggingface.language.opening import Dimensions
from featherweight.engine.core.errors import InputError
from featherweight.engine.report.formatting import size

_FLOAT = 4
# The float model in torch and in ONNX Runtime, and the latter's copy of a tied table.
_COPIES_WHEN_CHECKING = 2.5


def free_bytes() -> int:
    """A container's limit counts too. Of what it uses, the file cache can be given back."""
    free, group = psutil.virtual_memory().available, Path("/sys/fs/cgroup")
    with suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())["anon"]
        free = min(free, int((group / "memory.max").read_text()) - int(used))
    return free


def ran_out(error: Exception) -> bool:
    """torch and ONNX Runtime raise types of their own."""
    return isinstance(error, MemoryError) or any(words in str(error) for words in ("allocate memory", "bad_alloc"))


def needed_bytes(model: Dimensions, context: int, windows: int) -> int:
    per_token = 10 * model.width + 5 * model.widest  # of one block, in the float pass and the rounded one
    statistics = windows * context * per_token + 6 * model.widest**2 + 2 * model.vocabulary * model.width
    scoring = 4 * context * model.vocabulary + model.parameters // 2
    return int(_FLOAT * max(_COPIES_WHEN_CHECKING * model.parameters, model.parameters + max(statistics, scoring)))


def windows_that_fit(model: Dimensions, context: int, wanted: int, free: int) -> int:
    for windows in range(wanted, 0, -1):
        if needed_bytes(model, context, windows) <= free:
            return windows
    advice = "use a shorter --context" if needed_bytes(model, 64, 1) <= free else "use a machine with more"
    raise InputError(
        f"Not enough memory: a model of {model.parameters:,} parameters needs about "
        f"{size(needed_bytes(model, context, 1))}, and {size(max(free, 0))} is free. Close other programs, or {advice}."
    )
