"""Writes recurrent layers as ONNX's own operators. Left to itself, torch unrolls them and fixes their length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_ARGUMENTS = ("input", "hx", "params", "has_biases", "num_layers", "dropout", "train", "bidirectional", "batch_first")
# For each function: the operator, and which of torch's gates comes at each place of ONNX's order.
_OPERATORS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}
# A module calls the first form, and an exported program the second.
_KINDS = {form: kind for kind in _OPERATORS for form in (getattr(torch, kind), getattr(torch.ops.aten, kind).input)}


def gate_order(function: Callable[..., Any]) -> tuple[int, ...]:
    return _OPERATORS[_KINDS[function]][1]


class RecurrentOperators(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in _KINDS:
            return func(*args, **kwargs or {})
        given = dict(zip(_ARGUMENTS, args, strict=False)) | (kwargs or {})
        if "batch_sizes" in given or not isinstance(given["has_biases"], bool):
            raise NotImplementedError("ONNX has no PackedSequence")
        return _stack(_KINDS[func], given)


def _stack(kind: str, given: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    directions, each = 2 if given["bidirectional"] else 1, 4 if given["has_biases"] else 2
    parameters = given["params"]
    if len(parameters) != given["num_layers"] * directions * each:
        raise NotImplementedError("ONNX's LSTM has no proj_size")
    states = given["hx"] if kind == "lstm" else [given["hx"]]
    steps = given["input"].transpose(0, 1) if given["batch_first"] else given["input"]
    last_states = []
    for first in range(0, given["num_layers"] * directions, directions):
        weights = [parameters[index * each : (index + 1) * each] for index in range(first, first + directions)]
        steps, *last = _layer(kind, steps, weights, [state[first : first + directions] for state in states])
        last_states.append(last)
    return steps.transpose(0, 1) if given["batch_first"] else steps, *map(torch.cat, zip(*last_states, strict=True))


def _layer(
    kind: str, steps: torch.Tensor, weights: list[Sequence[torch.Tensor]], states: list[torch.Tensor]
) -> list[torch.Tensor]:
    """`weights` holds, for each direction, the input's matrix, the state's matrix and any biases."""
    operator, gates = _OPERATORS[kind]
    directions, hidden = len(weights), int(weights[0][1].shape[1])

    def gathered(part: int) -> torch.Tensor:
        blocks = [direction[part][gate * hidden : (gate + 1) * hidden] for direction in weights for gate in gates]
        return torch.cat(blocks).unflatten(0, (directions, -1))

    bias = torch.cat([gathered(2), gathered(3)], dim=1) if len(weights[0]) == 4 else None
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"}
    if kind == "gru":
        attributes["linear_before_reset"] = 1
    elif kind == "rnn_relu":
        attributes["activations"] = ["Relu"] * directions
    length, batch = steps.shape[:2]
    outputs = torch.onnx.ops.symbolic_multi_out(
        operator,
        [steps, gathered(0), gathered(1), bias, None, *states],
        attributes,
        dtypes=[steps.dtype] * (1 + len(states)),
        shapes=[(length, directions, batch, hidden), *[(directions, batch, hidden)] * len(states)],
    )
    every, *last = (output.to(steps.device) for output in outputs)
    return [every.transpose(1, 2).flatten(2), *last]
