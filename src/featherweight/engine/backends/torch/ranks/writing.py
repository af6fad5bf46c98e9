"""Remembers which models all ranks have alike, so that only the first writes them. This file loads no framework."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.ranks.board import Board

_SHARED: WeakKeyDictionary[object, tuple[Board, int]] = WeakKeyDictionary()


def share(model: object, board: Board, step: int = 0) -> None:
    _SHARED[model] = board, step


def write_once(model: object, path: Path, write: Callable[[], object]) -> None:
    """Every rank that calls this can read the file afterwards, if it sees the first rank's disk."""
    if model in _SHARED:
        board, step = _SHARED[model]
        board.write_once(f"step {step}", str(path.absolute()), write)
    else:
        write()
