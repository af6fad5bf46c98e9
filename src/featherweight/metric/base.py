"""The metric protocol."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any


class BaseMetric(ABC):
    """Any object with these three methods will do; it need not inherit."""

    @abstractmethod
    def update(self, preds: Any, labels: Any) -> None:
        """Takes in one batch."""

    @abstractmethod
    def result(self) -> float:
        """The score of all the batches since the last reset."""

    @abstractmethod
    def reset(self) -> None: ...
