"""Turns a pruned module into a smaller one."""

from __future__ import annotations

from typing import Any

from featherweight.engine.core.errors import InputError
from featherweight.engine.pipeline.torch_source import module_in


def shrink(model: Any, example_inputs: Any) -> Any:
    """A copy of a PyTorch module without its pruned channels and heads, which gives the same outputs in eval mode.

    `model` is a module or its wrapper, in float or converted to int8. `example_inputs` is one tensor, a tuple of
    positional arguments or a dict of keywords. The copy's `shrink_report` says what went, and why the rest stayed.
    """
    if (module := module_in(model)) is None:
        raise InputError(f"Expected a torch.nn.Module to shrink, found {type(model).__name__}.")
    if example_inputs is None:
        raise InputError("shrink runs the model, so it needs example_inputs: a tensor, a tuple or a dict of keywords.")
    from featherweight.engine.backends.torch.calls import Call
    from featherweight.engine.backends.torch.shrinking.rounds import shrunk

    # The wrapper is a module too, and its class is in a layer above this one.
    return shrunk(vars(module).get("_native", module), Call.of(example_inputs))
