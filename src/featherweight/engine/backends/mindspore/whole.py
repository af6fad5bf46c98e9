"""What the cells of this back end share."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import ismethod
from typing import Any

from mindspore import nn

HANDLER = "_handler"


class Whole(nn.Cell):
    """A cell of ours, which is called and not followed."""


class Handling(Whole):
    """Stands in for its `_handler`, whose attributes it has, and whose parameters keep their paths."""

    def __init__(self, handler: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self._handler = handler
        self.add_flags(training=handler.training)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            inner = vars(self).get("_cells", {}).get(HANDLER)
            # Its methods are left out, since they would run in float.
            if name.startswith("_") or not hasattr(inner, name) or ismethod(getattr(inner, name)):
                raise
            return getattr(inner, name)

    def set_train(self, mode: bool = True) -> Handling:
        super().set_train(mode)
        self._handler.set_train(mode)  # a user's own may keep some cells in eval mode
        return self

    def cells_and_names(self, cells: set[nn.Cell] | None = None, name_prefix: str = "") -> Iterator[Any]:
        inner = f"{name_prefix}.{HANDLER}" if name_prefix else HANDLER
        for name, cell in super().cells_and_names(cells, name_prefix):
            if name == inner or name.startswith(f"{inner}."):
                name = (name_prefix + name.removeprefix(inner)).removeprefix(".")
            yield name, cell
