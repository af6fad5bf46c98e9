"""A symbol and its parameters as plain data, and the file that holds a candidate."""

from __future__ import annotations

import json
import math
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from featherweight.engine.backends.mxnet.library import calling, mx
from featherweight.engine.core.errors import InputError, RuntimeFailure, require_version
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.signature import Arrays

VARIABLE = "null"
Shapes = Mapping[str, tuple[int, ...]]

_VERSION, _KEY = 1, "featherweight.mxnet"
# Without it, MXNet would upgrade the symbol as one of version 0.8.
_WRITTEN_BY = {"mxnet_version": ["int", 10901]}
_TYPES = tuple(map(np.dtype, ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")))


@dataclass(frozen=True)
class Op:
    """A node. Its first output goes by its name, and the others by `name:1`, `name:2` and so on."""

    name: str
    op: str
    inputs: tuple[str, ...] = ()
    attrs: Mapping[str, str] = field(default_factory=dict)
    subgraphs: tuple[dict[str, Any], ...] = ()

    def flag(self, key: str, default: bool = False) -> bool:
        return self.attrs.get(key, str(default)).lower() in ("true", "1")

    def integers(self, key: str, default: tuple[int, ...] = ()) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"-?\d+", self.attrs.get(key, "")))) or default

    @property
    def dtype(self) -> np.dtype:
        """A variable's."""
        return _TYPES[max(int(self.attrs.get("__dtype__", 0)), 0)]

    @property
    def parts(self) -> list[Op]:
        """The operators of a fused kernel, or else itself."""
        if not self.op.startswith("_sg_"):
            return [self]
        return [op for op in read_ops(self.subgraphs[0])[0].values() if op.op != VARIABLE]


@dataclass(frozen=True)
class Network:
    ops: dict[str, Op]
    """In execution order, variables included."""
    outputs: tuple[str, ...]
    params: Arrays
    inputs: tuple[str, ...]
    """In the order of a call. Any other variable without a parameter is a label, which inference does not read."""

    @classmethod
    def of(cls, ops: Iterable[Op], outputs: Iterable[str], params: Arrays, inputs: Iterable[str]) -> Network:
        """Keeps what the outputs depend on. Parameters declare their shapes and types, which a bind cannot guess."""
        by_name, outputs = {op.name: op for op in ops}, tuple(outputs)
        needed = {locate(tensor, by_name)[0] for tensor in outputs}
        for op in reversed(by_name.values()):
            if op.name in needed:
                needed.update(locate(tensor, by_name)[0] for tensor in op.inputs)
        kept = {name: op for name, op in by_name.items() if name in needed}
        params = {name: params[name] for name, op in kept.items() if op.op == VARIABLE and name in params}
        for name, array in params.items():
            declared = {"__shape__": str(array.shape), "__dtype__": str(_TYPES.index(array.dtype))}
            kept[name] = replace(kept[name], attrs={**kept[name].attrs, **declared})
        return cls(kept, outputs, params, tuple(name for name in inputs if name in kept))

    def cut_at(self, tensors: Iterable[str]) -> Network:
        return Network.of(self.ops.values(), tensors, self.params, self.inputs)

    @cached_property
    def readers(self) -> dict[str, list[Op]]:
        """With an operator twice if it reads the tensor twice."""
        readers = defaultdict(list)
        for op in self.ops.values():
            for tensor in op.inputs:
                readers[tensor].append(op)
        return dict(readers)

    def sole_reader(self, tensor: str) -> Op | None:
        readers = self.readers.get(tensor, [])
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    @property
    def is_fused(self) -> bool:
        return any(op.op.startswith(("_sg_", "_contrib_quantize")) for op in self.ops.values())

    def symbol(self) -> Any:
        text = json.dumps(write_ops(self.ops.values(), self.outputs) | {"attrs": _WRITTEN_BY}, ensure_ascii=False)
        with calling("MXNet cannot read the symbol"):
            return mx.sym.load_json(text)

    def shapes(self, tensors: Iterable[str], inputs: Shapes) -> dict[str, tuple[int, ...]]:
        """Also checks what MXNet does not, before it reads past an array: the sizes of reshapes and of norms."""
        tensors, reshapes = list(tensors), [op for op in self.ops.values() if op.op == "Reshape"]
        cut = self.cut_at(dict.fromkeys([*tensors, *(x for op in reshapes for x in (op.name, *op.inputs))]))
        if not cut.outputs or not inputs:
            return dict.fromkeys(tensors, ())
        with calling("MXNet cannot run the model on inputs of these shapes"):
            symbol = cut.symbol()
            args, outputs, auxs = symbol.infer_shape_partial(**{name: inputs[name] for name in cut.inputs})
        for name, shape in zip(symbol.list_arguments() + symbol.list_auxiliary_states(), args + auxs, strict=True):
            if shape and name in self.params and shape != self.params[name].shape:
                raise RuntimeFailure(f"{name} has shape {self.params[name].shape}, and the symbol needs {shape}.")
        found = {tensor: tuple(shape or ()) for tensor, shape in zip(cut.outputs, outputs, strict=True)}
        for op in reshapes:
            before, after = found[op.inputs[0]], found[op.name]
            if before and all(before + after) and math.prod(before) != math.prod(after):
                raise RuntimeFailure(f"{op.name} cannot reshape {before} to {after}.")
        return {tensor: found[tensor] for tensor in tensors}

    def write(self, folder: Path) -> Artifact:
        """One file, whose bytes depend on the model alone."""
        path = folder / f"{uuid.uuid4().hex}.safetensors"
        contents = {"version": _VERSION, "inputs": self.inputs, "symbol": write_ops(self.ops.values(), self.outputs)}
        header = json.dumps(contents, sort_keys=True, separators=(",", ":"))
        save_file({name: np.ascontiguousarray(array) for name, array in self.params.items()}, path, {_KEY: header})
        return Artifact(path)

    @classmethod
    def read(cls, path: Path) -> Network:
        try:
            with safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[_KEY])
                params = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError, KeyError) as error:
            raise InputError(f"Expected an MXNet model that was tuned here, but {path} is not one: {error}") from error
        require_version(str(path), header["version"], _VERSION)
        ops, outputs = read_ops(header["symbol"])
        return cls.of(ops.values(), outputs, params, header["inputs"])


def locate(tensor: str, names: Collection[str]) -> tuple[str, int]:
    """Its node, and which of the outputs it is."""
    if tensor in names:
        return tensor, 0
    name, _, index = tensor.rpartition(":")
    return name, int(index)


def unused_name(wanted: str, taken: Collection[str]) -> str:
    name, count = wanted, 1
    while name in taken:
        count += 1
        name = f"{wanted}_{count}"
    return name


def read_ops(graph: Mapping[str, Any]) -> tuple[dict[str, Op], tuple[str, ...]]:
    """MXNet lets nodes share a name. Variables that do are one; operators are numbered."""
    ops: dict[str, Op] = {}
    names: list[str] = []
    taken = {node["name"] for node in graph["nodes"] if node["op"] == VARIABLE}

    def tensors(entries: list[list[int]]) -> tuple[str, ...]:
        return tuple(f"{names[node]}:{index}" if index else names[node] for node, index, *_ in entries)

    for node in graph["nodes"]:
        name = node["name"] if node["op"] == VARIABLE else unused_name(node["name"], taken)
        subgraphs = tuple(node.get("subgraphs", ()))
        ops.setdefault(name, Op(name, node["op"], tensors(node["inputs"]), node.get("attrs", {}), subgraphs))
        names.append(name)
        taken.add(name)
    return ops, tensors(graph["heads"])


def write_ops(ops: Iterable[Op], outputs: Iterable[str]) -> dict[str, Any]:
    nodes: list[dict[str, Any]] = []
    numbers: dict[str, int] = {}

    def entries(tensors: Iterable[str]) -> list[list[int]]:
        return [[numbers[name], index, 0] for name, index in (locate(tensor, numbers) for tensor in tensors)]

    for op in ops:
        optional = {"attrs": dict(op.attrs), "subgraphs": list(op.subgraphs)}
        node = {"op": op.op, "name": op.name, "inputs": entries(op.inputs)}
        numbers[op.name] = len(nodes)
        nodes.append(node | {key: value for key, value in optional.items() if value})
    variables = [number for number, node in enumerate(nodes) if node["op"] == VARIABLE]
    return {"nodes": nodes, "arg_nodes": variables, "heads": entries(outputs)}
