"""Imports MXNet, which is older than the NumPy and the ONNX that it runs beside. Every shim is here, and is undone."""

from __future__ import annotations

import importlib
import os
import re
import sys
import threading
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from featherweight.engine.core.errors import RuntimeFailure
from featherweight.engine.core.extras import MissingExtra, how_to_add

_LIMITS = "It needs NumPy 1.26, and so Python 3.11 or 3.12, on x86-64 Linux, and is best in an environment of its own."
_ABSENT = object()
# Its engine takes calls from one thread at a time.
_LOCK = threading.RLock()


def _unusable(why: str) -> MissingExtra:
    return MissingExtra(f"{why}. {_LIMITS} {how_to_add('mxnet')}")


@contextmanager
def _supplied(namespace: MutableMapping[str, Any], name: str, value: object) -> Iterator[None]:
    before = namespace.get(name, _ABSENT)
    namespace[name] = value
    try:
        yield
    finally:
        if before is _ABSENT:
            del namespace[name]
        else:
            namespace[name] = before


def _imported() -> Any:
    os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")  # or each bind logs its passes
    try:
        with _supplied(vars(np), "bool", np.bool_):
            module = importlib.import_module("mxnet")
        has_kernels = module.runtime.Features().is_enabled("MKLDNN")
    except Exception as error:  # a removed name of NumPy's, a missing shared library, a folder called mxnet
        absent = isinstance(error, ModuleNotFoundError) and error.name == "mxnet"
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        cause = f"cannot be imported beside NumPy {np.__version__} ({summary})"
        raise _unusable(f"MXNet {'is not installed' if absent else cause}") from error
    if not has_kernels or not module.__version__.startswith("1.9."):
        found = f"{module.__version__}{'' if has_kernels else ' without oneDNN'}"
        raise _unusable(f"Expected MXNet 1.9 with oneDNN, found {found}")
    return module


mx = _imported()


@contextmanager
def older_onnx() -> Iterator[None]:
    """MXNet's exporter reads `onnx.mapping`, which is gone, and checks its graph against the newest opset."""
    import onnx

    kinds = "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "f2", "f4", "f8"
    codes = {np.dtype(kind): onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in kinds}
    mapping = ModuleType("onnx.mapping")
    vars(mapping).update(NP_TYPE_TO_TENSOR_TYPE=codes, TENSOR_TYPE_TO_NP_TYPE={v: k for k, v in codes.items()})
    with (
        _supplied(vars(onnx), "mapping", mapping),
        _supplied(sys.modules, mapping.__name__, mapping),
        _supplied(vars(onnx.checker), "check_graph", lambda graph: None),  # the result is run, which checks more
    ):
        yield


@contextmanager
def calling(what: str, failure: type[Exception] = RuntimeFailure) -> Iterator[None]:
    """Gives the block sole use of MXNet, and turns its errors into `failure`."""
    with _LOCK:
        try:
            yield
        except mx.MXNetError as error:
            raise failure(f"{what}: {cause_of(error)}") from error


def cause_of(error: Exception) -> str:
    """MXNet's message, without its native stack."""
    lines = [line for line in str(error).split("Stack trace")[0].splitlines() if line.strip()]
    kept = [line for line in lines if not re.match(r'Traceback|\s+(File "|\[bt\])', line)]
    return re.sub(r"MXNetError: |\[\d\d:\d\d:\d\d\] \S+:\d+: ", "", " ".join(kept)).strip()[:400]
