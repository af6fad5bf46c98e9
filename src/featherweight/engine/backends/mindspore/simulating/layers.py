"""A Conv2d or a Dense with rounded weights, alone or fused with the BatchNorm and the ReLU after it."""

from __future__ import annotations

from mindspore import Tensor, nn, ops

from featherweight.engine.backends.mindspore.product import Product
from featherweight.engine.backends.mindspore.simulating.batchnorm import Freezing, along_channels
from featherweight.engine.backends.mindspore.simulating.quantizers import SimulatedWeightQuantizer
from featherweight.engine.backends.mindspore.simulating.settings import Fold


class LayerQuant(Product):
    """It shares the parameters of the float layer `origin`, whose path in the user's network is `path`."""

    def __init__(self, layer: nn.Cell, path: str, quantizer: SimulatedWeightQuantizer, reaches_kernel: bool) -> None:
        super().__init__(layer)
        self.path, self.weight, self.fake_quant_weight = path, layer.weight, quantizer
        self.reaches_kernel, self.activation = reaches_kernel, None
        self.__dict__["origin"] = layer  # not as a child, which would be printed

    def construct(self, x: Tensor) -> Tensor:
        x = self.before_activation(x)
        return x if self.activation is None else self.activation(x)

    def before_activation(self, x: Tensor) -> Tensor:
        return self.product(x, self.fake_quant_weight(self.weight))

    def folded_gain(self) -> Tensor | None:
        """What each output channel's weights are multiplied by before they are rounded, and divided by after."""
        return None


class WithoutFold(LayerQuant, Freezing):
    def before_activation(self, x: Tensor) -> Tensor:
        return self.normalized(self.product(x, self.rounded_weights()))

    def rounded_weights(self) -> Tensor:
        return self.fake_quant_weight(self.weight)


class FoldWithOneProduct(WithoutFold):
    """Rounds the weights as they will be once the BatchNorm is folded into them."""

    def folded_gain(self) -> Tensor:
        gain = ops.stop_gradient(self.gain())
        return ops.select(gain == 0, gain + 1.0, gain)  # a gamma that starts at zero must still get a gradient

    def rounded_weights(self) -> Tensor:
        gain = self.folded_gain().reshape((-1,) + (1,) * (self.weight.ndim - 1))
        return self.fake_quant_weight(self.weight * gain) / gain


class FoldWithTwoProducts(FoldWithOneProduct):
    """Takes the batch's statistics from a second product, with the weights in float."""

    def before_activation(self, x: Tensor) -> Tensor:
        rounded = self.product(x, self.rounded_weights())
        if not self.may_move():
            return self.frozen(rounded)
        if self.freeze_bn is None:
            return self.by_batch(x, rounded)
        return self.by_batch(x, rounded) if self.moves() else self.frozen(rounded)

    def by_batch(self, x: Tensor, rounded: Tensor) -> Tensor:
        exact, norm = self.product(x, self.weight), self.batchnorm
        axes = (0,) + tuple(range(2, exact.ndim))  # noqa: RUF005 (graph mode)
        variance = ops.square(exact - exact.mean(axes, True)).mean(axes)
        gain = along_channels(norm.gamma / ops.sqrt(variance + norm.eps), exact)
        return norm(exact) + (rounded - exact) * gain


class Conv2dQuant(LayerQuant):
    pass


class Conv2dBnWithoutFoldQuant(WithoutFold):
    pass


class Conv2dBnFoldQuantOneConv(FoldWithOneProduct):
    pass


class Conv2dBnFoldQuant(FoldWithTwoProducts):
    pass


class DenseQuant(LayerQuant):
    pass


class DenseBnWithoutFoldQuant(WithoutFold):
    pass


class DenseBnFoldQuantOneConv(FoldWithOneProduct):
    pass


class DenseBnFoldQuant(FoldWithTwoProducts):
    pass


_CLASSES: dict[Fold | None, tuple[type[LayerQuant], type[LayerQuant]]] = {
    None: (Conv2dQuant, DenseQuant),
    "none": (Conv2dBnWithoutFoldQuant, DenseBnWithoutFoldQuant),
    "one_conv": (Conv2dBnFoldQuantOneConv, DenseBnFoldQuantOneConv),
    "two_convs": (Conv2dBnFoldQuant, DenseBnFoldQuant),
}


def class_for(layer: nn.Cell, batchnorm: nn.Cell | None, fold: Fold) -> type[LayerQuant]:
    is_dense = isinstance(layer, nn.Dense)
    if batchnorm is None:
        return _CLASSES[None][is_dense]
    # After a Dense, a BatchNorm2d works along another axis than the layer's outputs.
    folds = batchnorm.num_features == layer.out_channels and is_dense == isinstance(batchnorm, nn.BatchNorm1d)
    return _CLASSES[fold if folds else "none"][is_dense]
