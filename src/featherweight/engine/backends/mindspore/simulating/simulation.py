"""From a user's network to a copy of it that trains with simulated quantization."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from mindspore import nn

from featherweight.engine.backends.mindspore.cloning import clone, name_new_parameters
from featherweight.engine.backends.mindspore.following.tracing import follow
from featherweight.engine.backends.mindspore.operators import LAYERS, is_batchnorm, is_layer
from featherweight.engine.backends.mindspore.simulating.layers import LayerQuant
from featherweight.engine.backends.mindspore.simulating.network import QuantizedNetwork, network_around, network_of
from featherweight.engine.backends.mindspore.simulating.rewriting import Rewriting
from featherweight.engine.backends.mindspore.simulating.settings import Settings
from featherweight.engine.backends.mindspore.whole import Whole
from featherweight.engine.core.errors import InputError

Warn = Callable[[str], None]

_CONTAINERS = nn.SequentialCell, nn.CellList, nn.CellDict


def simulate(network: nn.Cell, settings: Settings, warn: Warn, *, share_parameters: bool) -> QuantizedNetwork:
    if cells_of(network, Whole):
        raise InputError("The network is already quantized, in whole or in part. Pass the float network.")
    handler = clone(network, share_parameters=share_parameters)
    handler.check_names_and_refresh_name()
    original = list(handler.get_parameters())
    result = _rewritten(handler, "", settings, warn)
    result.settings = settings
    name_new_parameters(result, original)
    for cell in cells_of(result, Whole):
        cell.add_flags(training=network.training)
    if not cells_of(result, LayerQuant):
        raise InputError(
            "The network has nothing to quantize: it calls no nn.Conv2d or nn.Dense that the config allows. "
            "One with hooks, recomputation or to_float stays in float: add those to the quantized network."
        )
    _warn_of_float_weights(result, warn)
    return result


def cells_of(network: nn.Cell, kind: Any) -> list[Any]:
    return [cell for _, cell in network.cells_and_names() if isinstance(cell, kind)]


def listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _warn_of_float_weights(network: QuantizedNetwork, warn: Warn) -> None:
    """Apart from those that the settings leave in float."""
    known = {id(cell.weight) for cell in cells_of(network, LayerQuant)}
    for inner in cells_of(network, QuantizedNetwork):
        known |= {id(value.weight) for name in inner.calls if is_layer(value := getattr(inner, name))}
    if left := [x.name for x in network.get_parameters() if x.ndim > 1 and id(x) not in known]:
        warn(
            f"Only the nn.Conv2d and nn.Dense cells that construct calls are quantized. In float stay: {listed(left)}."
        )


def _rewritten(network: nn.Cell, path: str, settings: Settings, warn: Warn) -> QuantizedNetwork:
    program, opaque = follow(network)
    paths = _paths(network, path)
    replacements: dict[nn.Cell, nn.Cell] = {}
    for cell, reason in opaque.items():
        if cell not in paths:  # it was made inside construct, or is held outside the network
            continue
        if cells_of(cell, LAYERS):
            warn(
                f"The construct of {paths[cell] or 'the network'} ({type(cell).__name__}) cannot be followed: it "
                f"{reason}. The layers that it calls itself are quantized one by one, without fusion."
            )
        for part in _parts(cell, set()):
            if part not in replacements:
                replacements[part] = _rewritten(part, paths[part], settings, warn)
    if replacements:
        network = clone(network, replacements.items())
        program = program and follow(network)[0]
    if program is None:
        return network_around(network)
    rewriting = Rewriting(program, _paths(network, path), settings, path)
    return network_of(network, rewriting.program, rewriting.cells)


def _paths(network: nn.Cell, path: str) -> dict[nn.Cell, str]:
    return {cell: name for name, cell in network.cells_and_names(name_prefix=path)}


def _parts(cell: nn.Cell, mentioned: set[tuple[str, bool]]) -> Iterator[nn.Cell]:
    """The largest cells inside one that was not followed which can be replaced, since it only ever calls them."""
    mentioned = mentioned | set(_mentions(cell))
    names = {name for name, _ in mentioned}
    for name, child in cell.name_cells().items():
        is_list = isinstance(child, _CONTAINERS)
        is_only_called = (name, True) in mentioned and (name, False) not in mentioned
        if is_layer(child) or is_batchnorm(child):
            yield child
        elif not cells_of(child, LAYERS) or not names.isdisjoint(child.name_cells()):
            yield from _parts(child, mentioned)
        elif not is_list or (isinstance(child, nn.SequentialCell) and is_only_called):
            yield child
        else:
            yield from _parts(child, mentioned)


def _mentions(cell: nn.Cell) -> Iterator[tuple[str, bool]]:
    """Each attribute that the methods of its own classes read, and whether that is to call it."""
    kinds = [kind for kind in type(cell).__mro__ if kind is not nn.Cell and issubclass(kind, nn.Cell)]
    members = [member for kind in kinds for name, member in vars(kind).items() if name != "__init__"]
    codes = [getattr(x, "__wrapped__", x).__code__ for x in members if hasattr(x, "__code__")]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                yield step.argval, step.opname == "LOAD_METHOD" or "NULL" in step.argrepr
