"""Copies of a network, in which some cells are replaced."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable, Iterator
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn

from featherweight.engine.core.errors import InputError

_COPIED = nn.Cell, list, tuple, dict, set, MethodType, partial


def clone(network: nn.Cell, replacements: Iterable[tuple[Any, Any]] = (), *, share_parameters: bool = True) -> nn.Cell:
    """Every reference to a replaced cell leads to its replacement, and no parameter is renamed, as by `setattr`."""
    memo = {id(old): new for old, new in replacements}
    for cell in _cells(network):
        for value in (*vars(cell).values(), *cell._params.values(), *cell._primitives.values()):
            if isinstance(value, Parameter) and not share_parameters and id(value) not in memo:
                memo[id(value)] = parameter(array(value), value.name, trainable=value.requires_grad)
            elif not isinstance(value, _COPIED):  # a primitive's own copy forgets attributes that were added to it
                memo.setdefault(id(value), value)
        for group in (x for x in vars(cell).values() if isinstance(x, ParameterTuple)):
            memo[id(group)] = ParameterTuple(memo[id(x)] for x in group)
    given = set(memo)
    try:
        result = copy.deepcopy(network, memo)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"The network cannot be copied ({error}). Remove the attribute that holds that.") from error
    for key, value in memo.items():
        if isinstance(value, nn.Cell) and key not in given:
            forget_graphs(value)
    return result


def forget_graphs(cell: nn.Cell) -> None:
    """Graph mode keeps what it compiled under the cell's time of birth, and drops it when the cell dies."""
    vars(cell).update(_create_time=time.time_ns(), _compile_cache=None, _phase_cache=None)


def parameter(values: Any, name: str, *, trainable: bool = False) -> Parameter:
    return Parameter(Tensor(np.array(values)), name=name, requires_grad=trainable)


def array(tensor: Tensor) -> np.ndarray:
    """A copy, since `asnumpy` shares the tensor's memory."""
    return tensor.asnumpy().copy()


def name_new_parameters(network: nn.Cell, old: Iterable[Parameter]) -> None:
    """By their paths. The others keep their names, so that a float checkpoint loads."""
    kept = {id(x) for x in old}
    for path, value in network.parameters_and_names():
        if id(value) not in kept:
            value.name = path


def _cells(network: nn.Cell) -> Iterator[nn.Cell]:
    """Also those that `cells_and_names` leaves out: empty containers, and cells that are no one's child."""
    found = {id(network): network}
    waiting = [network]
    for cell in waiting:
        yield cell
        for value in (*cell._cells.values(), *vars(cell).values()):
            if isinstance(value, nn.Cell) and id(value) not in found:
                found[id(value)] = value
                waiting.append(value)
