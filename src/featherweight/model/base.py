"""What the wrappers of all frameworks share."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featherweight.engine.report.schema import Report


class BaseModel(ABC):
    q_config: dict[str, Any] | None = None
    """How it was quantized: each layer's mode, and the methods used."""
    report: Report | None = None
    """What was measured when it was quantized."""

    @property
    @abstractmethod
    def model(self) -> Any:
        """The framework's own object."""

    @abstractmethod
    def framework(self) -> str: ...

    @abstractmethod
    def save(self, root: str | os.PathLike[str]) -> None: ...

    def restored(self, path: Path) -> BaseModel:
        """The model that tuning wrote to that file, from this float one."""
        raise NotImplementedError(f"{self.framework()} models leave no history to recover from.")

    def q_config_for(self, path: Path, recipe: dict[str, Any]) -> dict[str, Any]:
        """That of the model which is restored from that file."""
        return recipe
