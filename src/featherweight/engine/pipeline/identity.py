"""What must be the same for one run to resume another."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featherweight._version import __version__
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import file_hash
from featherweight.engine.core.plain import digest_of
from featherweight.engine.core.target import host_target
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.metrics import find_metric
from featherweight.engine.pipeline.findings import environment
from featherweight.engine.pipeline.source import Source

if TYPE_CHECKING:
    from featherweight.engine.pipeline.job import Job

# A few of a folder's images show how they are preprocessed. Its files stand for the rest, and are quicker to read.
_IMAGES_DECODED, _MOST_HASHED_BYTES = 16, 1 << 30
_BYTES_AT_ONCE, _MOST_ROWS_AT_ONCE = 1 << 24, 256


def identity_of(job: Job, revision: str | None) -> dict[str, Any]:
    """A digest of each part, by the words that a message uses for it. The time limit may change."""
    assert isinstance(job.evaluation, Dataset)
    runtime, budget = job.source.runtime, job.budget
    setting = environment(job.target, job.threads, job.batch, runtime)
    parts = {
        "the model": revision or _model(job.source),
        "the data": list(map(_rows, (job.data, job.evaluation), job.data_paths)),
        "the metric": [budget.name, _code(find_metric(budget.metric).function)],
        "the budget": replace(budget, metric=""),
        "the goal": replace(job.goal, seconds=None),
        "--methods": replace(job.space, rules=()),
        "--keep-float": [rule.source for rule in job.space.rules],
        "--plan": job.recipe,
        "--standard-ops": job.standard_ops,
        "--threads": job.threads,
        "--batch": job.batch,
        "--target": job.target,
        "--ops-library": list(map(file_hash, getattr(runtime, "libraries", ()))),
        "the runtime": [setting.runtime, setting.versions[setting.runtime]],
        "the kind of CPU": host_target().name,
        "featherweight's version": __version__,
    }
    return {name: digest_of(part) for name, part in parts.items()}


def _model(source: Source) -> list[str]:
    path, side_files = source.artifact.path, source.artifact.side_files
    if not side_files or not all(file.name.startswith(path.name) for file in side_files):
        return list(map(file_hash, source.artifact.files))
    # An export has a new name each time, and names its weights after itself.
    graph = hashlib.sha256(path.read_bytes().replace(path.name.encode(), b""))
    return [graph.hexdigest(), *map(file_hash, side_files)]


def _rows(rows: Dataset, path: Path | None) -> list[Any]:
    """As the model and the metric see them, so that the options that read them count too."""
    labels, digest, files = rows.labels, hashlib.sha256(), _files(path) if path and path.is_dir() else None
    arrays = _arrays(rows.unpaired()[: None if files is None else _IMAGES_DECODED])
    for array in (arrays, [] if labels is None else [labels]):
        for part in array:
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(repr(part.tolist()).encode() if part.dtype.hasobject else part.tobytes())
    return [len(rows), digest.hexdigest(), files]


def _arrays(rows: Dataset) -> Iterator[np.ndarray]:
    start, size = 0, 1
    while start < len(rows):
        part, start = rows[start : start + size], start + size
        try:
            arrays = list(map(np.asarray, next(part.batches(size)).inputs.values()))
        except InputError:  # rows of differing sizes, or a bad one, which the search refuses only if it needs it
            arrays = []
            for index in range(len(part)):
                with suppress(InputError):
                    arrays += map(np.asarray, next(part[index : index + 1].batches(1)).inputs.values())
        yield from arrays
        size = int(np.clip(_BYTES_AT_ONCE * size // (sum(x.nbytes for x in arrays) or 1), 1, _MOST_ROWS_AT_ONCE))


def _files(folder: Path) -> dict[str, Any]:
    """By their content, or in a large folder by their sizes and times."""
    found = (file.relative_to(folder) for entry in folder.iterdir() for file in (entry, *entry.rglob("*")))
    shown = (name for name in found if not any(part.startswith(".") for part in name.parts))
    stats = {name: (folder / name).stat() for name in shown if (folder / name).is_file()}
    if sum(stat.st_size for stat in stats.values()) > _MOST_HASHED_BYTES:
        return {name.as_posix(): [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}
    return {name.as_posix(): file_hash(folder / name) for name in stats}


def _code(function: Any) -> str | None:
    for candidate in (function, getattr(function, "func", function), type(function)):
        with suppress(OSError, TypeError):
            return inspect.getsource(candidate)
    return None
