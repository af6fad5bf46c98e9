"""Finds, in a user's data, one call that a module runs on."""

from __future__ import annotations

import copy
import math
import os
import sys
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.torch.calls import Call, parameters_of
from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.fitting import LABEL_NAMES, listing
from featherweight.engine.data.readers.items import is_tensor, to_numpy
from featherweight.engine.data.readers.npz import arrays_in
from featherweight.engine.data.readers.objects import labels_each_row
from featherweight.engine.data.readers.stored import read_header

ADVICE = "Pass example_inputs: a tensor, a tuple of arguments or a dict of keywords, with the batch axis."
_PEEKED_ITEMS, _EXAMPLE_ROWS = 8, 2


@dataclass(frozen=True)
class Columns:
    inputs: Sequence[str] | None
    label: str | None


def calls_in(data: Any, module: torch.nn.Module, columns: Columns) -> tuple[list[Call], Any]:
    """The calls that the data may mean, likeliest first, and the data whole again, as it may be a generator."""
    if isinstance(data, str | os.PathLike):
        return [_call(_first_rows_of_file(Path(data)), module, columns)], data
    if (inputs := _whole_arrays(data, module)) is not None:
        return [_call(_first_rows(inputs), module, columns)], data
    if hasattr(data, "columns") or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise InputError(f"Cannot tell how to call the model from data of type {type(data).__name__}. {ADVICE}")
    is_indexed = not isinstance(data, Iterable) and hasattr(data, "__len__")
    items = (data[index] for index in range(len(data))) if is_indexed else iter(data)
    first = list(islice(items, 1))
    if not first:
        raise InputError("The data has no rows. A generator can be read only once.")
    inputs, label = _split(first[0], module, columns)
    batch = _call(inputs, module, columns)
    is_sample = _is_sample(data, batch, module)
    if is_sample is None and label is not None and not getattr(label, "shape", isinstance(label, list | tuple)):
        # One label that changes belongs to one sample; one that does not may be a placeholder beside a batch.
        first = [copy.deepcopy(first[0]), *map(copy.deepcopy, islice(items, _PEEKED_ITEMS))]  # buffers get reused
        is_sample = any(_split(item, module, columns)[1] != label for item in first)
    sample = batch.map(lambda tensor: tensor[None])
    return [sample, batch] if is_sample else [batch, sample], chain(first, items)


def _whole_arrays(data: Any, module: torch.nn.Module) -> Any:
    """The inputs, if the data is arrays that hold all the rows; else None."""
    if isinstance(data, Mapping) or (is_tensor(data) and not hasattr(data, "columns")):
        return data
    if isinstance(data, tuple) and len(data) == 2 and _arity(module)[0] <= 1:
        return data[0] if labels_each_row(*data) else None
    return None


def _first_rows(inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return {name: _first_rows(value) for name, value in inputs.items()}
    has_rows = getattr(inputs, "ndim", 0) > 0 or isinstance(inputs, list)
    return inputs[:_EXAMPLE_ROWS] if has_rows else inputs


def _first_rows_of_file(path: Path) -> Any:
    if not path.exists():
        raise InputError(f"There is no data at {path}. Check the path.")
    if path.suffix.lower() not in (".npz", ".npy"):
        raise InputError(f"Cannot tell how to call the model from {path}, which is no .npz or .npy file. {ADVICE}")
    try:
        if path.suffix.lower() == ".npy":
            return _first_rows(np.load(path, mmap_mode="r"))
        with zipfile.ZipFile(path) as archive:
            return {name: _first_rows_of_member(archive, info) for name, info in arrays_in(archive, path).items()}
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Write it again with np.savez.") from error


def _first_rows_of_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> np.ndarray | None:
    """Without loading the array, which may not fit in memory."""
    with archive.open(info) as stream:
        try:
            header = read_header(stream, info.file_size, info.filename)
        except InputError:  # a pickled array matters only if the model takes it
            return None
        shape, dtype = header.shape, header.dtype
        if shape and not header.fortran_order:
            shape = (min(shape[0], _EXAMPLE_ROWS), *shape[1:])
        limits.ROW_BYTES.check(math.prod(shape) * dtype.itemsize / _EXAMPLE_ROWS, info.filename)
        values = np.frombuffer(stream.read(int(np.prod(shape)) * dtype.itemsize), dtype)
    return _first_rows(values.reshape(shape, order="F" if header.fortran_order else "C"))


def _arity(module: torch.nn.Module) -> tuple[int, int]:
    """The fewest and the most positional arguments."""
    parameters = parameters_of(module)
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    most = sys.maxsize if any(p.kind == p.VAR_POSITIONAL for p in parameters) else len(positional)
    return sum(p.default is p.empty for p in positional), most


def _split(item: Any, module: torch.nn.Module, columns: Columns) -> tuple[Any, Any]:
    """The inputs and the label. Of a tuple, the last is the label, unless forward cannot do without it."""
    if isinstance(item, Mapping):
        return item, next((value for name, value in item.items() if _is_label(name, columns)), None)
    if not isinstance(item, list | tuple) or not item or isinstance(item[0], int | float):
        return (np.asarray(item) if isinstance(item, list | tuple) else item), None
    if isinstance(item[0], Mapping) or (len(item) == 2 and isinstance(item[0], list | tuple) and is_tensor(item[0][0])):
        return item[0], item[-1] if len(item) > 1 else None
    return (item, None) if len(item) <= max(_arity(module)[0], 1) else (item[:-1], item[-1])


def _is_label(name: object, columns: Columns) -> bool:
    return name == columns.label if columns.label else str(name).lower() in LABEL_NAMES


def _is_sample(data: Any, call: Call, module: torch.nn.Module) -> bool | None:
    """Whether the item lacks a batch axis, if that can be told. Running it does not tell: most layers take both."""
    if getattr(data, "batch_size", None):
        return False
    rank = call.tensors[0].dim()
    first_layer = next((part for part in module.modules() if list(part.parameters(recurse=False))), None)
    if isinstance(first_layer, torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Conv3d):
        return bool(rank < first_layer.weight.dim())
    is_dataset = isinstance(data, torch.utils.data.Dataset) and not isinstance(data, torch.utils.data.IterableDataset)
    return True if rank < 2 or is_dataset else None


def _call(inputs: Any, module: torch.nn.Module, columns: Columns) -> Call:
    if not isinstance(inputs, Mapping):
        return Call(tuple(map(_tensor, inputs if isinstance(inputs, list | tuple) else [inputs])))
    found = {name: value for name, value in inputs.items() if not _is_label(name, columns)}
    if missing := [name for name in columns.inputs or () if name not in found]:
        raise InputError(f"input_columns names {listing(missing)}, but the data has {listing(inputs)}.")
    found = {name: found[name] for name in columns.inputs or found}
    parameters = parameters_of(module)
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    known = [name for name in named if found.get(name) is not None]
    if columns.inputs and len(known) < len(found):
        return Call(tuple(map(_tensor, found.values())))
    if known:
        return Call((), {name: _tensor(found[name]) for name in known})
    arrays = {name: _tensor(value) for name, value in found.items() if is_tensor(value)}
    if arrays and not named and any(p.kind == p.VAR_KEYWORD for p in parameters):
        return Call((), arrays)
    if len(arrays) > 1 and len(named) == 1:  # forward(self, batch)
        return Call((arrays,))
    if len(arrays) == 1:
        return Call(tuple(arrays.values()))
    raise InputError(
        f"The model's forward takes {listing(named)}, but the data has {listing(inputs)}. "
        "Name the arrays after those parameters, or list them in order as input_columns."
    )


def _tensor(value: Any) -> torch.Tensor:
    array = to_numpy(value, "the data") if is_tensor(value) or isinstance(value, list | int | float) else None
    if array is None or array.dtype.kind not in "fiub":
        raise InputError(
            f"A PyTorch module takes tensors, but the data holds {type(value).__name__} where numbers should be. "
            "Tokenize or transform the rows first, or pass a Hugging Face folder or id as the model."
        )
    # Bytes and booleans mean something of their own. Other integers index tables, which take int64.
    is_kept = array.dtype.kind == "b" or array.dtype == np.uint8
    return torch.from_numpy(
        array.astype(array.dtype if is_kept else np.float32 if array.dtype.kind == "f" else np.int64)
    )
