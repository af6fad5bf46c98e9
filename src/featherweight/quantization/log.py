"""What one call of `fit` tells its user."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from featherweight.engine.core.progress import Progress

_logger = logging.getLogger("featherweight")


class Log(Progress):
    def __init__(self) -> None:
        self._warned: set[str] = set()

    def note(self, message: str) -> None:
        _logger.info(message)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _logger.warning(message)

    def left_idle(self, layers: Sequence[str]) -> None:
        if layers:
            more = f" and {len(layers) - 4} more" * (len(layers) > 4)
            self.warn(f"No call of the model reached {', '.join(layers[:4])}{more}, so they stay in float.")

    def no_effect(self, setting: str, reason: str) -> None:
        self.warn(f"{setting} has no effect: {reason}.")
