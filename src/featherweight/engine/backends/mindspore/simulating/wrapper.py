"""A cell between its quantizers."""

from __future__ import annotations

from mindspore import Tensor, nn

from featherweight.engine.backends.mindspore.whole import Handling, Whole


class QuantizeWrapperCell(Handling):
    """A quantizer is None where the tensor stays in float, or has its one quantizer elsewhere.

    `source` is the label of the quantizer that a layer's input has been through, wherever that is.
    """

    def __init__(self, handler: nn.Cell, source: str | None = None) -> None:
        super().__init__(handler)
        self.source = source
        self._input_quantizer: nn.Cell | None = None
        self._output_quantizer: nn.Cell | None = None

    def construct(self, x: Tensor) -> Tensor:
        if self._input_quantizer is not None:
            x = self._input_quantizer(x)
        x = self._handler(x)
        return x if self._output_quantizer is None else self._output_quantizer(x)

    def extend_repr(self) -> str:
        parts = {"handler": self._handler, "input quantizer": self._input_quantizer}
        parts["output quantizer"] = self._output_quantizer
        return ", ".join(f"{name}: {cell.extend_repr() or cell._get_name()}" for name, cell in parts.items() if cell)


class SameQuantizer(Whole):
    """Stands after a pool or a reshape, whose values are still those of the quantizer `label`. Export needs to know."""

    def __init__(self, label: str) -> None:
        super().__init__(auto_prefix=False)
        self.label = label

    def construct(self, x: Tensor) -> Tensor:
        return x
