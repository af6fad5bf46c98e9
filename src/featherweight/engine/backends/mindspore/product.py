"""What a Conv2d or a Dense computes, with whatever weights it is given."""

from __future__ import annotations

from mindspore import Tensor, nn, ops

from featherweight.engine.backends.mindspore.whole import Whole

_CONVOLUTION = "kernel_size", "stride", "pad_mode", "padding", "dilation", "group"


class Product(Whole):
    """`layer` is a Conv2d, a Dense or another product. It shares that one's bias."""

    def __init__(self, layer: nn.Cell) -> None:
        super().__init__(auto_prefix=False)
        self.is_conv = hasattr(layer, "conv2d")
        self.shown = "in_channels", "out_channels", *(_CONVOLUTION if self.is_conv else ()), "has_bias"
        self.__dict__.update({name: getattr(layer, name) for name in self.shown})
        self.bias = layer.bias if layer.has_bias else None
        self.bias_add = ops.BiasAdd()
        if self.is_conv:
            self.conv2d = layer.conv2d
        else:
            self.matmul = layer.matmul

    def product(self, x: Tensor, weights: Tensor) -> Tensor:
        """With the bias."""
        if self.is_conv:
            return self.biased(self.conv2d(x, weights))
        if x.ndim == 2:
            return self.biased(self.matmul(x, weights))
        rows = self.biased(self.matmul(self.prepared(x.reshape(-1, self.in_channels)), weights))
        return rows.reshape(x.shape[:-1] + (self.out_channels,))  # noqa: RUF005 (graph mode)

    def prepared(self, rows: Tensor) -> Tensor:
        return rows

    def biased(self, x: Tensor) -> Tensor:
        return self.bias_add(x, self.bias) if self.has_bias else x

    def extend_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self.shown)
