"""The config of a PyTorch model's export to ONNX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Config, Setting

Axes = dict[int, str] | list[int]

_axis = checks.whole(-64)  # PyTorch allows no more axes than this


def _names(name: str, value: Any) -> list[str]:
    names = checks.list_of(checks.text, empty=True)(name, value)
    if len(set(names)) < len(names):
        raise checks.expected(name, "names that differ", value)
    return names


def _axes(name: str, value: Any) -> Axes:
    if not isinstance(value, Mapping):
        return checks.list_of(_axis, empty=True)(f"an axis of {name}", value)
    return {_axis(f"an axis of {name}", axis): checks.text(f"{name}[{axis!r}]", x) for axis, x in value.items()}


def _dynamic_axes(name: str, value: Any) -> dict[str, Axes]:
    return {
        checks.text(f"a key of {name}", key): _axes(f"{name}[{key!r}]", axes)
        for key, axes in checks.mapping(name, value).items()
    }


class Torch2ONNXConfig(Config):
    """`dynamic_axes` gives, by input or output name, a list of free axes or a dict from axis to its name."""

    dtype = Setting(checks.one_of("int8", "fp32"))
    opset_version = Setting(checks.whole(13))  # the first with per-channel quantizers
    quant_format = Setting(checks.one_of("QDQ", "QOperator", "QLinear"))
    input_names = Setting(checks.optional(_names))
    output_names = Setting(checks.optional(_names))
    dynamic_axes = Setting(checks.optional(_dynamic_axes))
    kwargs = Setting(checks.mapping)
    example_inputs: Any

    def __init__(
        self,
        dtype: str = "int8",
        opset_version: int = 14,
        quant_format: str = "QDQ",
        example_inputs: Any = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.dtype = dtype
        self.opset_version = opset_version
        self.quant_format = quant_format
        self.example_inputs = example_inputs
        self.input_names = input_names
        self.output_names = output_names
        self.dynamic_axes = dynamic_axes
        self.kwargs = kwargs
