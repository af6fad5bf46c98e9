"""How sparse a module is, counted in three ways."""

from __future__ import annotations

from collections.abc import Sequence

from torch import nn

from featherweight.engine.backends.torch.pruning.blocks import Tiles
from featherweight.engine.backends.torch.pruning.pruner import Pruner
from featherweight.engine.backends.torch.pruning.weights import is_linear


def sparsity_ratios(module: nn.Module, pruners: Sequence[Pruner]) -> tuple[float, float, float]:
    """Zeros over the weights of Linear and Conv layers; over all parameters; and whole pruned blocks over the first.

    A zero counts if it is in such a weight, or in one that is being pruned. A bias that starts at zero does not.
    """
    layers = [x for x in module.modules() if is_linear(x) or isinstance(x, nn.modules.conv._ConvNd)]
    weights = {id(x): x for x in [layer.weight for layer in layers]}
    pruned = [weight for pruner in pruners for weight in pruner.masking.weights.values()]
    others = {id(x): x for weight in pruned if weight.module not in layers for x in weight.parameters}
    zeros = {key: int((x == 0).sum()) for key, x in (others | weights).items()}
    in_blocks = {}
    for pruner in pruners:
        for blocks in pruner.sets:
            for weight in (x for x in blocks.weights if x.module in layers and len(x.shape) > 1):
                mask = pruner.masking.masks[weight.name]
                if isinstance(blocks, Tiles):
                    in_blocks[weight.module] = (
                        int((blocks.reduce([mask.float()], "max") == 0).sum()) * blocks.extent.cost
                    )
                else:
                    in_blocks[weight.module] = int((~mask).sum())
    size = max(1, sum(x.numel() for x in weights.values()))
    total = max(1, sum(x.numel() for x in module.parameters()))
    return sum(zeros[key] for key in weights) / size, sum(zeros.values()) / total, sum(in_blocks.values()) / size
