"""BatchNorm that comes to a stop after some steps."""

from __future__ import annotations

import numpy as np
from mindspore import Tensor, nn, ops

from featherweight.engine.backends.mindspore.cloning import parameter
from featherweight.engine.backends.mindspore.whole import Whole

_MOST_STEPS = 2**31 - 1


class Freezing(Whole):
    """`step` counts the training passes that moved the statistics."""

    def hold(self, batchnorm: nn.Cell, freeze_bn: int | None) -> None:
        self.batchnorm, self.freeze_bn = batchnorm, freeze_bn if freeze_bn is None or freeze_bn < _MOST_STEPS else None
        self.step = parameter(np.int32(0), "step")

    def may_move(self) -> bool:
        return self.batchnorm.training and self.batchnorm.use_batch_statistics is None and self.freeze_bn != 0

    def moves(self) -> Tensor:
        moves = self.step < self.freeze_bn
        ops.assign(self.step, ops.minimum(self.step + 1, self.freeze_bn))
        return moves

    def gain(self) -> Tensor:
        return self.batchnorm.gamma / ops.sqrt(self.batchnorm.moving_variance + self.batchnorm.eps)

    def normalized(self, x: Tensor) -> Tensor:
        if not self.may_move():
            return self.frozen(x)
        if self.freeze_bn is None:
            return self.batchnorm(x)
        return self.batchnorm(x) if self.moves() else self.frozen(x)

    def frozen(self, x: Tensor) -> Tensor:
        gain = self.gain()
        return x * along_channels(gain, x) + along_channels(self.batchnorm.beta - self.batchnorm.moving_mean * gain, x)


class FreezingBatchNorm(Freezing):
    """One that is not fused with a layer."""

    def __init__(self, batchnorm: nn.Cell, freeze_bn: int | None) -> None:
        super().__init__(auto_prefix=False)
        self.hold(batchnorm, freeze_bn)

    def construct(self, x: Tensor) -> Tensor:
        return self.normalized(x)


def along_channels(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape((-1,) + (1,) * (like.ndim - 2))
