"""Where each key of a config was written, for its errors."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from featherweight.engine.core.errors import InputError


class ConfigError(InputError, RuntimeError):
    """A bad config. Callers of the 2.x API expect a RuntimeError."""


class BadKey(InputError):
    """A problem whose key is known, and not yet its file and line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Places(dict[str, str]):
    """From a key's path, such as "pruning.train.end_epoch", to "file, line N". The empty path is the whole config."""

    def error(self, key: str, message: str) -> ConfigError:
        known = key
        while known and known not in self:
            known = re.sub(r"(^|[.\[])[^.\[]*$", "", known)
        named = message if key in message else f"{key}: {message}"
        return ConfigError(f"{self.get(known, 'The config')}: {named}")

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Bad input that is found inside is that key's fault, unless it names another."""
        try:
            yield
        except ConfigError:
            raise
        except InputError as error:
            raise self.error(error.key if isinstance(error, BadKey) else key, str(error)) from None


def child(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence with the nearest of the known words, or with all of them if none is near."""
    by_lower = {x.lower(): x for x in known}
    nearest = difflib.get_close_matches(str(word).lower(), by_lower, 1)
    return f"Did you mean {by_lower[nearest[0]]}?" if nearest else f"Expected one of: {', '.join(by_lower.values())}."
