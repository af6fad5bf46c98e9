"""Runs a module as the reference for its export, and checks the export against it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.exporting.export_errors import first_line, silence
from featherweight.engine.backends.torch.modes import evaluating, without_fast_path
from featherweight.engine.core.errors import InputError, RuntimeFailure

_TOLERANCE = 1e-2  # of an output's largest value; a GPU's TF32 products alone differ by 0.1%
_ADVICE = (
    "Look in forward for random numbers, state kept between calls or a branch on a size, or export the model yourself."
)


def answer(module: torch.nn.Module, call: Call) -> Any:
    """In eval mode. Neither the module's buffers nor the call's tensors keep what forward writes to them."""
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    call = call.map(torch.clone)
    try:
        with evaluating(module), without_fast_path(), silence():
            return torch.func.functional_call(module, buffers, call.args, call.kwargs)
    except MemoryError:
        raise
    except Exception as error:  # the user's forward can raise anything
        raise InputError(f"The model does not run on {_described(call)}: {first_line(error)}.") from error


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def verify(path: Path, name: str, cases: Iterable[tuple[Call, Any]]) -> None:
    """Each case is a call and the module's answer to it."""
    try:
        session = OnnxRuntime().open(path)
        inputs = [port.name for port in session.native.get_inputs()]
        for call, result in cases:
            found = session.run(dict(zip(inputs, map(to_array, call.tensors), strict=True)))
            for (output, values), expected in zip(found.items(), tensors_in(result), strict=True):
                if difference := _difference(values, to_array(expected)):
                    raise InputError(
                        f"The export of {name} differs from PyTorch on {_described(call)}: "
                        f"its output {output!r} {difference}. {_ADVICE}"
                    )
    except RuntimeFailure as error:
        raise InputError(f"The export of {name} is unusable. {error} {_ADVICE}") from error


def _difference(found: np.ndarray, expected: np.ndarray) -> str:
    found, expected = found.squeeze(), expected.squeeze()  # a bare squeeze() in forward also drops a batch of one
    if found.shape != expected.shape:
        return f"has shape {list(found.shape)} for {list(expected.shape)}"
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    scale = max(np.abs(expected[np.isfinite(expected)]).max(initial=0), 1e-4)
    wrong = ~np.isclose(found, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    return f"has {found[wrong][0]:.4g} for {expected[wrong][0]:.4g}" if wrong.any() else ""


def _described(call: Call) -> str:
    return ", ".join(f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in call.tensors)
