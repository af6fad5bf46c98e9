"""Several processes that train or tune one model, through `torch.distributed`. This file loads no framework."""

from __future__ import annotations

import sys


def world_size() -> int:
    """0 without a process group. Whoever has one has imported torch."""
    library = sys.modules.get("torch.distributed")
    return library.get_world_size() if library and library.is_available() and library.is_initialized() else 0
