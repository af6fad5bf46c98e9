"""What a worker's child process does: it puts a model together from its pieces, and works on a shard."""

from __future__ import annotations

import pickle
import platform
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from featherweight.engine.backends.dask.parcels import Files, TravellingModel
from featherweight.engine.backends.dask.site import PIECES
from featherweight.engine.backends.openvino.library import openvino
from featherweight.engine.backends.openvino.runtime import OpenVinoRuntime
from featherweight.engine.core.parallel import grant_cores
from featherweight.engine.core.roles import Runtime
from featherweight.engine.core.target import cpu_name, processor

# The one model that is open, since the next shard is mostly for the same.
_open: dict[tuple[object, ...], Any] = {}


@dataclass(frozen=True)
class Machine:
    cpu: str
    kernels: tuple[str, ...]
    """Equal where a runtime picks the same kernels, and so gives the same numbers."""
    versions: dict[str, str]

    @classmethod
    def this_one(cls, runtime: Runtime) -> Machine:
        versions = {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__}
        versions["NumPy"] = np.__version__.partition(".")[0]  # whose pickles differ
        if isinstance(runtime, OpenVinoRuntime):
            versions["OpenVINO"] = openvino().__version__
        flags = " ".join(sorted(processor()[1].split()))
        return cls(cpu_name(), (platform.system(), platform.machine(), cpu_name(), flags), versions)


@dataclass(frozen=True)
class Order:
    """With no work, it asks for the worker's `Machine`."""

    runtime: Callable[..., Runtime] | None
    """None if the model is to be a `Format`."""
    libraries: Files
    threads: int
    work: Callable[[Any, Iterable[Any]], Iterable[Any]] | None = None
    model: Files = field(default_factory=dict)
    shard: str = ""


def carry_out(folder: Path, order: Order) -> bytes:
    grant_cores(order.threads)
    libraries = _assembled(order.libraries, folder, "libraries")
    if order.work is None:
        return pickle.dumps(Machine.this_one(_runtime(order, libraries)))
    if (key := (order.runtime, *((name, *keys) for name, keys in order.model.items()))) not in _open:
        _open.clear()
        path = _assembled(order.model, folder, "model")[0]
        _open[key] = _runtime(order, libraries).open(path) if order.runtime else TravellingModel.unpack(path, libraries)
    batches = _unpickled(folder / PIECES / order.shard)
    return pickle.dumps(list(order.work(_open[key], batches)), pickle.HIGHEST_PROTOCOL)


def _runtime(order: Order, libraries: list[Path]) -> Runtime:
    assert order.runtime
    return order.runtime(libraries) if libraries else order.runtime()


def _assembled(files: Files, site: Path, kind: str) -> list[Path]:
    """In a folder that then holds these alone. A file that is there already stays, as borrowed weights do."""
    folder, listing = site / kind, site / f"{kind}.listing"
    earlier: Files = pickle.loads(listing.read_bytes()) if listing.exists() else {}
    if earlier != files:
        listing.unlink(missing_ok=True)
        kept = {folder / name for name, keys in files.items() if earlier.get(name) == keys}
        for path in set(filter(Path.is_file, folder.rglob("*"))) - kept:
            path.unlink()
        for name in (name for name in files if folder / name not in kept):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                for key in files[name]:
                    with (site / PIECES / key).open("rb") as piece:
                        shutil.copyfileobj(piece, file)
        listing.write_bytes(pickle.dumps(files))
    return [folder / name for name in files]


def _unpickled(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
