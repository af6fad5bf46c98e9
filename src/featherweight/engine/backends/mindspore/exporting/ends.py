"""The example inputs of an export, and the names and the free axes of its inputs and outputs."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mindspore import Tensor, nn

from featherweight.engine.backends.mindspore.following.program import leaves
from featherweight.engine.backends.mindspore.whole import Handling
from featherweight.engine.core.errors import InputError

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


@dataclass(frozen=True)
class Ends:
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    dynamic_axes: DynamicAxes | None = None
    """If None, the first axes are free where the network allows."""

    def names(self, network: nn.Cell, inputs: int, outputs: int) -> tuple[list[str], list[str]]:
        """A shorter list renames the first few."""
        arguments = _arguments(network)[:inputs]
        own = [*arguments, *(f"input_{index}" for index in range(len(arguments), inputs))]
        found = _renamed(own, self.input_names, "input_names")
        own = ["output", *(f"output_{index}" for index in range(1, outputs))]
        both = found, _renamed(own, self.output_names, "output_names")
        if len({*both[0], *both[1]}) < inputs + outputs:
            raise InputError(f"Expected names that differ, found the inputs {both[0]} and the outputs {both[1]}.")
        if unknown := [name for name in self.dynamic_axes or () if name not in (*both[0], *both[1])]:
            raise InputError(
                f"dynamic_axes names {unknown[0]!r}, but the inputs are {both[0]} and the outputs {both[1]}. "
                "Use one of those, or set input_names and output_names."
            )
        return both

    def labels(self, name: str, rank: int) -> dict[int, str]:
        asked = (self.dynamic_axes or {}).get(name, {0: "batch"} if self.dynamic_axes is None and rank else {})
        if outside := [axis for axis in asked if not -rank <= axis < rank]:
            raise InputError(f"dynamic_axes names axis {outside[0]} of {name!r}, which has {rank} axes.")
        return {x % rank: asked[x] if isinstance(asked, Mapping) else f"{name}_axis_{x % rank}" for x in asked}


def arrays_of(examples: Any, network: nn.Cell) -> list[np.ndarray]:
    """From a tensor, a tuple of the arguments of `construct`, or a dict of them by name."""
    if isinstance(examples, Mapping):
        names = _arguments(network)[: len(examples)]
        if set(names) != set(examples):
            raise InputError(f"Expected example inputs for {names}, found {list(examples)}.")
        examples = [examples[name] for name in names]
    values = list(examples) if isinstance(examples, tuple | list) else [examples]
    if not values or not all(isinstance(value, Tensor | np.ndarray) for value in values):
        found = ", ".join(type(value).__name__ for value in values) or "none"
        raise InputError(f"Export runs the network, so it needs example inputs as tensors or arrays, found {found}.")
    arrays = [value.asnumpy() if isinstance(value, Tensor) else value for value in values]
    return [value.astype(np.float32 if value.dtype == np.float64 else value.dtype) for value in arrays]


def outputs_of(network: nn.Cell, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    try:
        return [value.asnumpy() for value in leaves(network(*map(Tensor, inputs))) if isinstance(value, Tensor)]
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"The network does not run on the example inputs: {gist(error)}") from error


def gist(error: Exception) -> str:
    """Without the call stacks that MindSpore adds."""
    return " ".join(str(error).strip().split("\n\n")[0].split())


def _arguments(network: nn.Cell) -> list[str]:
    while isinstance(network, Handling):
        network = network._handler
    arguments = inspect.signature(network.construct).parameters.values()
    return [x.name for x in arguments if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


def _renamed(names: list[str], given: Sequence[str] | None, option: str) -> list[str]:
    if len(given or ()) > len(names):
        raise InputError(f"Expected at most {len(names)} {option}, one for each of {names}, found {given}.")
    return [*(given or ()), *names[len(given or ()) :]]
