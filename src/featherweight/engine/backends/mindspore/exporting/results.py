"""The exporter takes a tensor or a tuple of them, and networks also return lists, dicts and nests of those."""

from __future__ import annotations

from inspect import Parameter, Signature
from typing import Any

from mindspore import Tensor, nn

from featherweight.engine.backends.mindspore.following.program import Program, Ref, Step, Syntax
from featherweight.engine.backends.mindspore.simulating.network import network_of

_ITEM = Syntax("getitem", "{0}[{1}]", 2)


def with_flat_result(network: nn.Cell, inputs: int, result: Any) -> nn.Cell:
    """`result` is what it returned for an example. The tensors keep their order, and anything else is left out."""
    if all(isinstance(item, Tensor) for item in (result if type(result) is tuple else [result])):
        return network
    arguments = [Parameter(f"input_{index}", Parameter.POSITIONAL_OR_KEYWORD) for index in range(inputs)]
    steps = [Step(Ref("#0"), network, tuple(Ref(x.name) for x in arguments))]

    def tensors_in(ref: Ref, value: Any) -> list[Ref]:
        if type(value) not in (tuple, list, dict):
            return [ref] if isinstance(value, Tensor) else []
        found = []
        for key, item in value.items() if type(value) is dict else enumerate(value):
            steps.append(Step(Ref(f"#{len(steps)}"), _ITEM, (ref, key)))
            found += tensors_in(steps[-1].output, item)
        return found

    tensors = tuple(tensors_in(steps[0].output, result))
    return network_of(network, Program(Signature(arguments), tuple(steps), tensors), ())
