"""Writing a quantized network, and reading it back."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mindspore import nn

from featherweight.config import Torch2ONNXConfig
from featherweight.engine.backends.mindspore.exporting.ends import DynamicAxes
from featherweight.engine.backends.mindspore.saving import CHECKPOINT, load_converted
from featherweight.engine.core.errors import InputError
from featherweight.mindspore.checks import require
from featherweight.model.mindspore_model import MindSporeModel, cell_in

_FORMATS = "ONNX", "MINDIR"


def export(
    net: nn.Cell,
    *inputs: Any,
    file_name: str | os.PathLike[str],
    file_format: str | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
    opset_version: int = 17,
) -> Path:
    """Like `mindspore.export`, with int8 weights if `net` is quantized. Returns the path, which gets its suffix.

    The format is ONNX unless `file_format` or the suffix says MINDIR.
    """
    model, path = MindSporeModel(require("net", net, nn.Cell)), Path(file_name)
    kind = file_format or ("MINDIR" if path.suffix.lower() == ".mindir" else "ONNX")
    if kind not in _FORMATS:
        raise InputError(f"Expected file_format to be one of {', '.join(_FORMATS)}, found {kind!r}.")
    if path.suffix.lower() != f".{kind.lower()}" and not path.is_dir():
        path = path.with_name(f"{path.name}.{kind.lower()}")
    if model.is_in_training:
        model.convert()
    dtype = "int8" if model.q_config else "fp32"
    conf = Torch2ONNXConfig(dtype, opset_version, "QDQ", inputs, input_names, output_names, dynamic_axes)
    model.export(path, conf)
    return path


def load(path: str | os.PathLike[str], network: nn.Cell) -> nn.Cell:
    """The converted network that `save` wrote, from its folder or its file. `network` is a float one of its class."""
    path, network = Path(path).expanduser(), cell_in(require("network", network, nn.Cell))
    return load_converted(path / CHECKPOINT if path.is_dir() else path, network)


def inputs_in(batch: Sequence[Any], network: nn.Cell) -> Sequence[Any]:
    """The columns of a training batch that the network takes. Labels come after those."""
    arguments = inspect.signature(network._handler.construct).parameters.values()
    return batch[: max(1, sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in arguments))]
