"""What is known of a layer wherever it is called, and its description in the core's terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.walking.layout import Layout, Order
from featherweight.engine.backends.torch.walking.walk import Visit
from featherweight.engine.core.graph import SMALLEST_EMBEDDING, Layer, LayerKind, Mode


@dataclass(frozen=True)
class Site:
    name: str
    kind: LayerKind
    op: str
    layout: Layout
    source: str
    """The parameter that its weights come from."""
    storage: Layout | None
    """How to store that parameter as integers so that they serve this layer. None if its weights are computed."""
    module: str
    module_type: str

    @classmethod
    def of(cls, visit: Visit, kind: LayerKind, op: str, layout: Layout, weight: torch.Tensor) -> Site:
        storage = {"whole": layout, "view": _viewed(layout, weight), "computed": None}[visit.weight.form]
        frame, source = visit.frame, str(visit.weight.source)
        return cls(visit.name, kind, op, layout, source, storage, frame.path, type(frame.module).__name__)

    def describe(self) -> Layer:
        """Without its weights and its input, which only a pass can give."""
        integer_modes, restriction = self._integer_modes()
        return Layer(
            self.name,
            self.kind,
            self.op,
            "",
            self.layout.matrix_shape,
            weights=lambda: np.empty(0),
            bias=lambda: None,
            modes=(*integer_modes, "weight_only", "float"),
            restriction=restriction,
            source_names=(self.module, self.source, self.source.rpartition(".")[0]),
            source_types=(self.module_type,),
        )

    @property
    def reaches_kernel(self) -> bool:
        """Whether an integer kernel may add its weights in pairs."""
        return bool(self._integer_modes()[0]) and not self.layout.is_depthwise

    def _integer_modes(self) -> tuple[tuple[Mode, ...], str | None]:
        match self.kind:
            case "linear":
                return ("static", "dynamic"), None
            case "conv":
                return ("static",), None
            case "embedding":
                return (), "a lookup does no arithmetic"
            case "recurrent" if self.op == "LSTM":
                return ("dynamic",), None
        return (), f"there is no integer kernel for {self.op}"

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Site:
        storage = data["storage"] and Layout.from_json(data["storage"])
        return replace(cls(**data), layout=Layout.from_json(data["layout"]), storage=storage)


def _viewed(layout: Layout, view: torch.Tensor) -> Layout | None:
    """The parameter's layout, if the view is made of whole output channels of it."""
    base = view._base
    if base is None or base.dim() != 2 or layout.order not in ("rows", "columns"):
        return None
    reduced = int(layout.order == "rows")
    orders: dict[int, Order] = {1: "rows", 0: "columns"}
    for axis, order in orders.items():
        if (base.shape[axis], base.stride(axis)) == (view.shape[reduced], view.stride(reduced)):
            return Layout(order, tuple(base.shape))
    return None


def standard_sites(root: nn.Module) -> Iterator[Site]:
    """The layers that torch's own modules would have. This needs no inputs, and misses functional calls."""
    first_names = {id(parameter): name for name, parameter in root.named_parameters()}
    for path, module in root.named_modules():
        if (found := _standard(module)) is None:
            continue
        kind, op, order = found
        for name, weight in module.named_parameters(recurse=False):
            if weight.dim() < 2 or "weight" not in name or not weight.is_floating_point():
                continue
            if kind == "embedding" and (weight.numel() < SMALLEST_EMBEDDING or module.max_norm is not None):
                continue
            layout = Layout(order, tuple(weight.shape), getattr(module, "groups", 1))
            layer = f"{path}.{name}".removeprefix(".").removesuffix(".weight")
            yield Site(layer, kind, op, layout, first_names[id(weight)], layout, path, type(module).__name__)


def _standard(module: nn.Module) -> tuple[LayerKind, str, Order] | None:
    if isinstance(module, nn.Linear | nn.MultiheadAttention):
        return "linear", "Linear", "rows"
    if isinstance(module, nn.Embedding):
        return "embedding", "Embedding", "rows"
    if isinstance(module, nn.modules.conv._ConvNd):
        axes = len(module.kernel_size)
        if module.transposed:
            return "conv_transpose", f"ConvTranspose{axes}d", "conv_transpose"
        return "conv", f"Conv{axes}d", "conv"
    for kind in (nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell):
        if isinstance(module, kind):
            return "recurrent", kind.__name__, "rows"
    return None
