"""Folders of images, or of arrays with a file for each row: a sub-folder per class, or flat and unlabelled."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.dataset import Rows
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.labels import class_count, class_indices
from featherweight.engine.data.readers.images import SUFFIXES, ImageRows
from featherweight.engine.data.readers.iterables import open_iterable
from featherweight.engine.data.readers.npz import load_whole
from featherweight.engine.data.readers.request import Request

_ARRAYS = (".npy", ".npz")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "system volume information")
_PARTS = frozenset({"train", "training", "val", "valid", "validation", "dev", "test", "testing", "images", "masks"})


def open_folder(folder: Path, request: Request) -> Rows:
    every = list(file_names(folder))
    images, arrays = ([name for name in every if name.lower().endswith(kind)] for kind in (SUFFIXES, _ARRAYS))
    if not (files := images or arrays):
        raise InputError(
            f"{folder} holds no images ({', '.join(SUFFIXES[:4])}, ...) and no arrays ({', '.join(_ARRAYS)}). "
            "For a table, name the file."
        )
    if skipped := sorted(set(every) - set(files)):
        request.guesses.tell(
            f"Skipping what is no {'image' if images else 'array'} in {folder}: {listing(skipped, 3)}."
        )
    if images:
        rows = ImageRows(folder, files, request)
        rows.labels = _labels(folder, files, request)
        return rows
    labels = _labels(folder, files, request)
    items = (load_whole(folder / name, request.scratch) for name in files)
    spooled = open_iterable(items, request, str(folder), files)
    if labels is not None and spooled.labels is None:
        by_file = dict(zip(files, labels, strict=True))
        spooled.labels = np.array([by_file[spooled.describe(row)] for row in range(len(spooled))])
    return spooled


def visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER)
        return sorted(shown, key=lambda entry: entry.name)


def file_names(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """Relative to `folder`, sorted."""
    real = folder.resolve()
    if real in parents:  # a link back to a folder above
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in file_names(Path(entry.path), (*parents, real)))
        else:
            yield entry.name


def _labels(folder: Path, files: Sequence[str], request: Request) -> np.ndarray | None:
    loose = [name for name in files if "/" not in name]
    if len(loose) == len(files) or request.reading.numbering == "none":
        return None
    no_classes = "If the sub-folders are no classes, pass --classes none."
    if loose:
        raise InputError(
            f"{folder} has class folders, but also files outside them ({listing(loose, 3)}). "
            f"Move each into the folder of its class. {no_classes}"
        )
    classes = [name.partition("/")[0] for name in files]
    names = set(classes)
    if {name.lower() for name in names} <= _PARTS - {name.lower() for name in request.class_names or ()}:
        raise InputError(
            f"The sub-folders of {folder} ({listing(sorted(names))}) look like parts of a data set, not like classes. "
            f"Pass one of them, such as {folder / min(names)}, or name them in --classes. {no_classes}"
        )
    # An empty folder still holds its place in the sorted order.
    if len(every := {entry.name for entry in visible(folder) if entry.is_dir()}) == class_count(request.signature):
        names = every
    try:
        indices = class_indices(names, request, f"the sub-folders of {folder}")
    except InputError as error:
        raise InputError(f"{error} {no_classes}") from error
    return np.array([indices[name] for name in classes], np.int64)
