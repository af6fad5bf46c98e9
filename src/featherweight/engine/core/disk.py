"""Tells a full disk from other failures, whichever library met it."""

from __future__ import annotations

import errno
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from featherweight.engine.core.errors import DiskFull, RuntimeCrash

_CODES = {getattr(errno, name, None) for name in ("ENOSPC", "EDQUOT", "EFBIG")} - {None}
# NumPy and the libraries in Rust and C++ give no error number.
_WORDS = re.compile(r"No space left|quota exceeded|File too large|not enough space|\d+ requested and \d+ written", re.I)


def is_full(error: BaseException | None) -> bool:
    if error is None:
        return False
    return getattr(error, "errno", None) in _CODES or bool(_WORDS.search(str(error))) or is_full(error.__cause__)


@contextmanager
def writing_temporarily(size: int) -> Iterator[None]:
    """For a library that writes about `size` bytes to the temporary folder, and does not say so when it cannot."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, RuntimeCrash) and shutil.disk_usage(tempfile.gettempdir()).free < size:
            raise OSError(errno.ENOSPC, f"No space left for temporary files: {error}") from error
        raise


@contextmanager
def needing_room(place: object, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_full(error) and not isinstance(error, DiskFull):
            raise DiskFull(f"There is no room left in {place}. {advice}") from error
        raise
