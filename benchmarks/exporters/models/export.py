"""Exports a Hugging Face model with torch alone, so that featherweight has no say in the graph."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch


class _Outputs(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.module(values)
        return tuple(outputs[name] for name in self.names)


def export(
    module: torch.nn.Module, name: str, example: np.ndarray, outputs: list[str], to: Path, *, dynamo: bool
) -> None:
    """With a free batch axis."""
    if dynamo:
        options = {"dynamic_shapes": [{0: "batch"}], "external_data": False}
    else:
        options = {"dynamic_axes": {value: {0: "batch"} for value in (name, *outputs)}, "opset_version": 17}
    wrapped, arguments = _Outputs(module, outputs).eval(), (torch.from_numpy(example),)
    torch.onnx.export(wrapped, arguments, to, input_names=[name], output_names=outputs, dynamo=dynamo, **options)
