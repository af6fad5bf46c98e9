"""What the cells of this back end share."""

from __future__ import annotations

from collections import OrderedDict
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

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Under the paths too, so that the float network's fits."""
        destination = OrderedDict() if destination is None else destination
        destination.update((prefix + path, value) for path, value in self._state_by_key().values())
        return destination

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        """MindSpore goes on to hand each child its part of `state`, by its own keys."""
        given = {key: state.pop(key) for key in list(state) if key.startswith(prefix)}
        own = self._state_by_key()
        state.update({prefix + key: given.get(prefix + path, value) for key, (path, value) in own.items()})
        paths = dict.fromkeys(prefix + path for path, _ in own.values())
        missing += [path for path in paths if path not in given]
        unexpected += [key for key in given if key not in paths]
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)

    def _state_by_key(self) -> dict[str, tuple[str, Any]]:
        """Each value with its path. One that a wrapper shares with the handler has its path in the handler."""
        found, paths = {}, dict[int, str]()
        for key, value in super().state_dict().items():
            path = key.removeprefix(f"{HANDLER}.")
            first = paths.setdefault(id(value), path)
            found[key] = first if path == key else path, value
        return found
