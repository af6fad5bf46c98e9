"""The lifecycle, under its 2.x name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from featherweight.engine.core.lifecycle import Lifecycle


class CallBacks(Lifecycle):
    """Calls each hook on every object in the list that has it, in order."""

    def __init__(self, callbacks_list: Iterable[object] | None) -> None:
        is_list = isinstance(callbacks_list, Iterable)
        super().__init__(callbacks_list if is_list else [] if callbacks_list is None else [callbacks_list])  # type: ignore[arg-type]

    @property
    def callbacks_list(self) -> list[Any]:
        return self.techniques
