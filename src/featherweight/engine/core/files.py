"""Scratch folders, atomic writes and content hashes."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Scratch:
    """A temporary folder that lasts until it is closed or nothing refers to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="featherweight-"))
        self.close = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yields a path to write; it replaces `destination` only if the block finishes."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}.partial")
    try:
        partial.touch()
        usual = partial.stat().st_mode  # safetensors would leave it readable by its owner alone
        yield partial
        partial.chmod(usual)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def write_text(destination: Path, text: str) -> None:
    with atomic_path(destination) as partial:
        partial.write_text(text, encoding="utf-8")


def copy_file(source: Path, destination: Path) -> None:
    with atomic_path(destination) as partial:
        shutil.copyfile(source, partial)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
