"""Prunes whole channels, removes them, and trains what is left with quantization. The original teaches throughout."""

import copy

from torch import nn

import featherweight
from examples.fashion_mnist.data import Split
from examples.fashion_mnist.fine_tuning import fine_tune
from featherweight.config import (
    DistillationConfig,
    KnowledgeDistillationLossConfig,
    QuantizationAwareTrainingConfig,
    WeightPruningConfig,
)
from featherweight.training import prepare_compression

SHARE, EPOCHS, RATE = 0.605, 8, 0.05
# With one input channel, an integer convolution is slower than a float one, and pruning saves it no time.
FLOAT_STEM = {"features.0.0": {"weight": {"dtype": "fp32"}, "activation": {"dtype": "fp32"}}}


def learning_from(teacher: nn.Module) -> DistillationConfig:
    criterion = KnowledgeDistillationLossConfig(temperature=2, loss_weights=[0.3, 0.7])
    return DistillationConfig(teacher, criterion, cache_teacher=True)


def pruned(network: nn.Module, rows: Split, seed: int = 0) -> nn.Module:
    """A smaller float copy, after one epoch. Removing the channels now makes all later training cheaper too."""
    steps = len(rows.shuffled(seed))
    pruning = WeightPruningConfig(
        target_sparsity=SHARE,
        pattern="1xchannel",
        coupled=True,  # both sides of a residual add lose the same channels, or none could be removed
        channel_multiple=8,
        pruning_scope="local",
        end_step=max(steps // 2, 1),
        pruning_frequency=max(steps // 20, 1),
        example_inputs=rows.images[:2],
    )
    manager = prepare_compression(copy.deepcopy(network), [pruning, learning_from(network)])
    fine_tune(manager.model, manager.callbacks, rows, 1, RATE, seed)
    return featherweight.shrink(manager.model, rows.images[:2])


def recovered(small: nn.Module, teacher: nn.Module, rows: Split, epochs: int = EPOCHS, seed: int = 0) -> nn.Module:
    """Trains and converts `small` in place. Quantization joins for the last fifth."""
    delay = epochs * len(rows.shuffled(seed)) * 4 // 5
    quantization = QuantizationAwareTrainingConfig(op_name_dict=FLOAT_STEM, delay=delay)
    manager = prepare_compression(small, [learning_from(teacher), quantization])
    fine_tune(manager.model, manager.callbacks, rows, epochs, RATE, seed)
    return small
