"""Opens whatever a user calls data."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.dataset import Dataset, Rows
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.labels import class_count
from featherweight.engine.data.preprocessor import Preprocessor
from featherweight.engine.data.readers.delimited import is_table
from featherweight.engine.data.readers.folders import open_folder
from featherweight.engine.data.readers.npz import open_npy, open_npz
from featherweight.engine.data.readers.objects import open_object
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.tables import open_delimited, open_json
from featherweight.engine.data.readers.text import open_text
from featherweight.engine.data.readers.words import looks_like_conll, open_conll
from featherweight.engine.data.reading import Guesses, Reading

__all__ = ["open_dataset"]

_BY_SUFFIX: dict[str, Callable[[Path, Request], Rows]] = {
    ".npz": open_npz,
    ".npy": open_npy,
    ".csv": open_delimited,
    ".tsv": open_delimited,
    ".jsonl": open_json,
    ".ndjson": open_json,
    ".json": open_json,
    ".txt": open_text,
    ".conll": open_conll,
}


def open_dataset(
    source: object,
    signature: Signature,
    *,
    scratch: Path,
    preprocessor: Preprocessor | None = None,
    reading: Reading | None = None,
    limit: int | None = None,
    guesses: Guesses | None = None,
) -> Dataset:
    """The rows of a file, a folder or a Python object, checked against the model's inputs.

    `scratch` gets whatever must be unpacked, and has to outlive the result. `limit` stops reading an iterable, which
    may be endless; files and arrays are read on demand, so all their rows are kept.
    """
    request = Request(signature, scratch, preprocessor, reading or Reading(), limit, guesses or Guesses())
    names, count = request.reading.class_names, class_count(signature)
    if names and count not in (None, len(names)):
        raise InputError(
            f"The model has {count} classes, but --classes names {len(names)}: {listing(names)}. "
            "List them all in the model's order, also those that the data lacks."
        )
    if isinstance(source, str | os.PathLike):
        rows, advice = _open_path(Path(source), replace(request, limit=None)), f"{source} has no rows."
    else:
        rows, advice = open_object(source, request), "The data has no rows. A generator can be read only once."
    if not len(rows):
        raise InputError(advice)
    rows.read([0])  # whatever is wrong with every row shows now, not in the middle of a run
    return Dataset(rows)


def _open_path(path: Path, request: Request) -> Rows:
    try:
        if not path.exists():
            raise InputError(f"There is no data at {path}. Check the path.")
        reader = open_folder if path.is_dir() else _BY_SUFFIX.get(path.suffix.lower())
        if reader is None:
            raise InputError(
                f"Cannot read {path}: data is a folder of images or arrays, or a file in {', '.join(_BY_SUFFIX)}."
            )
        if request.takes_words and reader in (open_text, open_delimited) and looks_like_conll(path, request):
            reader = open_conll
        elif reader is open_text and is_table(path, request):
            reader = open_delimited
        return reader(path, request)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
