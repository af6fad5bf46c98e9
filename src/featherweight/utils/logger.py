"""The logger of 2.x scripts, whose messages show from INFO up, or from the level in the variable LOGLEVEL."""

from __future__ import annotations

import logging
import os
import pprint
import sys
from logging import DEBUG, ERROR, FATAL, INFO, WARNING
from typing import Any

_library = logging.getLogger("featherweight")
# A logger of its own, so that using this module does not make the whole library talk.
_script = _library.getChild("script")


class _LastResort(logging.Handler):
    """Prints on standard error, unless the program has handlers of its own, which would print it again."""

    def emit(self, record: logging.LogRecord) -> None:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(not isinstance(handler, _LastResort | logging.NullHandler) for handler in logger.handlers):
                return
            logger = logger.parent if logger.propagate else None
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


_handler = _LastResort()
_handler.setFormatter(logging.Formatter("%(asctime)s [%(levelname)s] %(message)s", "%Y-%m-%d %H:%M:%S"))
_script.addHandler(_handler)


def _wanted_level() -> int:
    name, levels = os.environ.get("LOGLEVEL", "").strip().upper() or "INFO", logging.getLevelNamesMapping()
    if name.isdecimal():
        return max(int(name), 1)
    if name not in levels:
        _library.warning("LOGLEVEL=%s has no effect: it is not one of %s.", name, ", ".join(levels))
    return max(levels.get(name, INFO), 1)  # 0 would mean the root logger's level


level = _wanted_level()


def show_library_messages() -> None:
    """Shows featherweight's own messages, such as each trial's, at the same level and in the same form."""
    _script.removeHandler(_handler)
    _library.addHandler(_handler)
    _library.setLevel(_library.level or level)


def log(level: int, msg: object, *args: object, **kwargs: Any) -> None:
    _log(level, msg, args, kwargs)


def debug(msg: object, *args: object, **kwargs: Any) -> None:
    _log(DEBUG, msg, args, kwargs)


def info(msg: object, *args: object, **kwargs: Any) -> None:
    _log(INFO, msg, args, kwargs)


def warning(msg: object, *args: object, **kwargs: Any) -> None:
    _log(WARNING, msg, args, kwargs)


def error(msg: object, *args: object, **kwargs: Any) -> None:
    _log(ERROR, msg, args, kwargs)


def fatal(msg: object, *args: object, **kwargs: Any) -> None:
    _log(FATAL, msg, args, kwargs)


warn = warning


def _log(severity: int, message: object, args: tuple[object, ...], kwargs: dict[str, Any]) -> None:
    """A dict is laid out over several lines."""
    _script.setLevel(_library.level or level)
    for line in pprint.pformat(message, sort_dicts=False).splitlines() if isinstance(message, dict) else [message]:
        _script.log(severity, line, *args, **{"stacklevel": 3, **kwargs})


if os.environ.get("LOGLEVEL"):
    show_library_messages()
