"""Scratch folders, atomic writes and content hashes."""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from featherweight.engine.core.locks import Busy, Lock

_PREFIX, _LOCK, _WORK = "featherweight-", "lock", "work"
# Machines may share a temporary folder and not its locks, so each judges only its own.
_HOST = f"host-{hashlib.sha256(platform.node().encode()).hexdigest()[:12]}"


class Scratch:
    """A temporary folder that lasts until it is closed or nothing refers to it. After a kill, a later run clears it."""

    def __init__(self) -> None:
        _sweep(Path(tempfile.gettempdir()))
        root = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.path, lock = root / _WORK, Lock(root / _LOCK)
        self.close = weakref.finalize(self, _remove, root, lock, os.getpid())
        if lock.is_enforced:
            (root / _HOST).touch()  # only now may others try the lock
        self.path.mkdir()


def remove_orphaned_scratch(path: Path) -> None:
    """For a child that outlives the owner of the `Scratch` with this path."""
    shutil.rmtree(path.parent, ignore_errors=True)


def _remove(root: Path, lock: Lock, owner: int) -> None:
    if owner == os.getpid():  # and not a fork of it
        shutil.rmtree(root / _WORK, ignore_errors=True)
        lock.release()
        shutil.rmtree(root, ignore_errors=True)


@cache
def _sweep(folder: Path) -> None:
    """Removes the scratch folders whose processes are dead."""
    for root in folder.glob(f"{_PREFIX}*"):
        with suppress(Busy, OSError):
            if not root.is_symlink() and (root / _HOST).exists() and root.stat().st_uid == _user():
                _remove(root, Lock(root / _LOCK), os.getpid())


def _user() -> int:
    return os.getuid() if hasattr(os, "getuid") else 0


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


def append_text(destination: Path, text: str) -> None:
    """A full disk leaves no part of the text."""
    size = destination.stat().st_size
    try:
        with destination.open("a", encoding="utf-8") as file:
            file.write(text)
    except OSError:
        os.truncate(destination, size)
        raise


def copy_file(source: Path, destination: Path) -> None:
    with atomic_path(destination) as partial:
        shutil.copyfile(source, partial)


def discard(path: Path) -> None:
    """Deletes a scratch file. Windows refuses while a runtime has it open, and it then goes with its folder."""
    with suppress(PermissionError):
        path.unlink(missing_ok=True)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush_to_disk(path: Path) -> None:
    """So that a name that is given to the file next cannot outlive its content in a power cut."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
