"""Names the tensors that a module takes and returns, and gives those names to its graph."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch

from featherweight.engine.backends.torch.calls import Call, positional_names
from featherweight.engine.core.errors import InputError

_SCOPES = "pkg.torch.onnx.name_scopes"


def name_inputs(module: torch.nn.Module, call: Call) -> list[str]:
    positional = positional_names(module)
    positional += ["input"] * (len(call.args) - len(positional))
    arguments = [*zip(positional, call.args, strict=False), *call.kwargs.items()]
    return distinct(name for parameter, value in arguments for name in _names_in(value, parameter))


def name_outputs(result: Any, taken: Sequence[str]) -> list[str]:
    return distinct(_names_in(result, "output"), taken)


def overridden(names: list[str], given: Sequence[str] | None, option: str, taken: Sequence[str] = ()) -> list[str]:
    """As in torch.onnx.export, a shorter list renames the first few."""
    chosen = [given] if isinstance(given, str) else list(given or ())
    if len(chosen) > len(names):
        raise InputError(f"Expected at most {len(names)} {option}, one for each of {names}, found {chosen}.")
    if not all(isinstance(name, str) and name for name in chosen) or distinct(chosen, taken) != chosen:
        raise InputError(f"Expected {option} to be strings that no other input or output has, found {chosen}.")
    return chosen + distinct(names[len(chosen) :], [*taken, *chosen])


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    used, result = set(taken), []
    for name in names:
        candidate, count = name, 0
        while candidate in used:
            count += 1
            candidate = f"{name}_{count}"
        used.add(candidate)
        result.append(candidate)
    return result


def _names_in(value: Any, name: str) -> Iterator[str]:
    """One for each of `tensors_in(value)`: the nearest key or field above it."""
    items: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, torch.Tensor):
        yield name
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, list | tuple):
        items = zip(getattr(value, "_fields", [name] * len(value)), value, strict=True)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    for key, item in items:
        yield from _names_in(item, key if isinstance(key, str) and key else name)


def drop_prefix(model: ir.Model, prefix: str) -> None:
    """So that weights and scopes have the paths that they have in the user's module, not in its wrapper."""
    taken = {value.name or "" for value in _values(model)}
    for name, value in list(model.graph.initializers.items()):
        if name.startswith(prefix):
            value.name = distinct([name.removeprefix(prefix)], taken)[0]
            taken.add(value.name)
    for node in model.graph.all_nodes():
        if _SCOPES in node.metadata_props:
            scopes = ast.literal_eval(node.metadata_props[_SCOPES])
            node.metadata_props[_SCOPES] = repr([s.removeprefix(prefix) for s in scopes if f"{s}." != prefix])
        # It holds the paths and the source lines of the machine that exported.
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)


def rename_ends(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    graph = model.graph
    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:  # one value cannot have two names
            copy = ir.node("Identity", [value])
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape and value.shape.copy()
            graph.append(copy)
            graph.outputs[index] = copy.outputs[0]
    wanted = [*inputs, *outputs]
    taken = {*wanted, *(value.name or "" for value in _values(model))}
    for value in _values(model):
        if value.name in wanted:
            value.name = distinct([value.name], taken)[0]
            taken.add(value.name)
    for value, name in zip([*graph.inputs, *graph.outputs], wanted, strict=True):
        value.name = name


def _values(model: ir.Model) -> list[ir.Value]:
    graph = model.graph
    return [*graph.inputs, *graph.initializers.values(), *(v for node in graph.all_nodes() for v in node.outputs)]
