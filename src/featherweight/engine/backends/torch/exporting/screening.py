"""Copies from a .pt2 file the parts that are plain data, and refuses one that needs more.

torch.export.load unpickles whatever a file marks as an object, loads compiled libraries from it, evaluates its size
expressions, and writes its names into Python source. So torch is given only the copy.
"""

from __future__ import annotations

import ast
import io
import re
import shutil
import zipfile
from pathlib import Path
from typing import IO, Any

import sympy  # type: ignore[import-untyped]
import torch
import torch.utils._sympy.functions as size_functions

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.json_text import parse_json
from featherweight.engine.data.readers.npz import check_methods

# From torch 2.8, and before.
_GRAPH = re.compile(r"[^/]+/models/model\.json|serialized_exported_program\.json")
_LISTS = re.compile(r"[^/]+/data/(weights/model_weights|constants/model_constants)_config\.json")
_SAVED = re.compile(r"[^/]+/data/(sample_inputs|weights|constants)/model\.pt|serialized_\w+\.pt")
_RAW = re.compile(r"[^/]+/(data/(weights/weight|constants/tensor)_\d+|archive_\w+|byteorder|\.data/\w+)|version")

_OPERATOR = re.compile(
    r"torch\.ops\.(higher_order\.\w+|[a-z_]\w*\.\w+\.[a-zA-Z]\w*)|(_operator|math)\.[a-z]\w*|torch\._?sym_\w+"
)
_NAME = re.compile(r"[\w ./:+@,|<>-]*")
_SIZE_NAME = re.compile(r"[a-z]+\d+|(int_|z)?oo|true|false|nan")
_SIZE_SYNTAX = ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.keyword, ast.Load
_SIZE_SIGNS = ast.operator, ast.unaryop, ast.cmpop


class _Unsafe(Exception):
    """The argument says what the file holds."""


def holds_program(archive: zipfile.ZipFile) -> bool:
    return any(map(_GRAPH.fullmatch, archive.namelist()))


def copy_plain_parts(archive: zipfile.ZipFile, path: Path, target: IO[bytes]) -> None:
    limits.UNPACKED_BYTES.check(sum(info.file_size for info in archive.infolist()), str(path))
    check_methods(archive, path, "torch.export.save")
    try:
        with zipfile.ZipFile(target, "w") as copy:
            for name in dict.fromkeys(archive.namelist()):
                if _RAW.fullmatch(name):
                    with archive.open(name) as source, copy.open(name, "w", force_zip64=True) as file:
                        shutil.copyfileobj(source, file)
                elif _GRAPH.fullmatch(name) or _LISTS.fullmatch(name):
                    limits.DOCUMENT_BYTES.check(archive.getinfo(name).file_size, f"{name} of {path}")
                    _check(parse_json(content := archive.read(name), f"{name} of {path}"), "")
                    copy.writestr(name, content)
                elif _SAVED.fullmatch(name):
                    _check_tensors(content := archive.read(name), name)
                    copy.writestr(name, content)
    except _Unsafe as found:
        raise InputError(
            f"{path} holds {found}, which could run code and is not loaded. If you trust the file, pass "
            "torch.export.load(path) to featherweight.compress; or export a model that has only plain tensors."
        ) from None


def _check_tensors(content: bytes, name: str) -> None:
    """torch tries this restricted reader first, and unpickles in full what it refuses."""
    try:
        if content:
            torch.load(io.BytesIO(content), weights_only=True)
    except Exception as error:  # the loader's errors share no base class
        raise _Unsafe(f"pickled objects in {name}") from error


def _check(value: Any, key: str) -> None:
    if isinstance(value, list):
        for item in value:
            _check(item, key)
    elif isinstance(value, dict):
        if key == "metadata" and all(isinstance(text, str) for text in value.values()):
            return  # stack traces and the like
        if value.get("use_pickle") or "__enum__" in value or "default_factory_module" in value:
            raise _Unsafe("a pickled object" if value.get("use_pickle") else "a reference to a Python module")
        for name, item in value.items():
            _check_text(name, "")
            _check(item, name)
    elif isinstance(value, str):
        _check_text(value, key)


def _check_text(text: str, key: str) -> None:
    if key in ("in_spec", "out_spec") or (key == "context" and text.lstrip()[:1] in ("[", "{", '"')):
        _check(parse_json(text, "A tree of arguments"), "")
    elif key == "expr_str":
        if not _is_size(ast.parse(text, mode="eval")):
            raise _Unsafe(f"the size {text[:60]!r}")
    elif key in ("target", "as_operator"):
        if not _OPERATOR.fullmatch(text):
            raise _Unsafe(f"a call of {text[:60]!r}")
    # torch quotes string arguments, and is told to leave the guards alone.
    elif key not in ("as_string", "as_strings", "guards_code") and not _NAME.fullmatch(text):
        raise _Unsafe(f"the name {text[:60]!r}")


def _is_size(node: ast.AST) -> bool:
    """Whether it is arithmetic on symbols and numbers."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        function = getattr(size_functions, node.func.id, None) or getattr(sympy, node.func.id, None)
        arguments: list[ast.AST] = [*node.args, *node.keywords]
        if function in (sympy.Symbol, sympy.Float) and node.args and isinstance(node.args[0], ast.Constant):
            return bool(re.fullmatch(r"[\w.+-]+", str(node.args[0].value))) and all(map(_is_size, arguments[1:]))
        return isinstance(function, type) and issubclass(function, sympy.Basic) and all(map(_is_size, arguments))
    if isinstance(node, ast.Name):
        return bool(_SIZE_NAME.fullmatch(node.id))
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float)
    return isinstance(node, _SIZE_SYNTAX + _SIZE_SIGNS) and all(map(_is_size, ast.iter_child_nodes(node)))
