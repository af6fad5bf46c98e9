"""The time of a training step with quantization or with pruning, in float steps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from benchmarks.training.printing import print_header, print_row
from benchmarks.training.resnet18.images import SIDE, Images
from benchmarks.training.resnet18.timing import WARM_UP, interleave, milliseconds, ratio
from benchmarks.training.resnet18.training import FloatTrainer, HookedTrainer
from featherweight.config import QuantizationAwareTrainingConfig, WeightPruningConfig

RANGE_METHODS = {"moving_average": "Moving average", "learned": "Learned ranges"}


def report(images: Images, batch_sizes: Sequence[int], rounds: int) -> None:
    print_header("Batch", "Float step, ms", *RANGE_METHODS.values(), "Pruning")
    for size in batch_sizes:
        configs = [QuantizationAwareTrainingConfig(range_method=method) for method in RANGE_METHODS]
        trainers, batch = (
            [FloatTrainer(), *map(HookedTrainer, configs), _between_updates(images, rounds)],
            images.batch(size),
        )
        plain, *quantized = interleave([partial(trainer.step, batch) for trainer in trainers], rounds)
        print_row(size, milliseconds(plain), *(ratio(seconds, plain) for seconds in quantized))
    print(
        f"\nA whole step (forward, backward, optimizer and hooks) at {SIDE} pixels with nothing frozen, over a float "
        f"step: the median and the range of {rounds} interleaved rounds, after {WARM_UP} to warm up.\n"
    )


def _between_updates(images: Images, rounds: int) -> HookedTrainer:
    """With the default scores and pattern, its masks in force, and its next update just after the last round."""
    frequency = WARM_UP + rounds + 1
    trainer = HookedTrainer(WeightPruningConfig(end_step=2 * frequency, pruning_frequency=frequency))
    pixels, labels = images.batch(2)
    for _ in range(frequency + 1):
        trainer.step((pixels[..., :64, :64], labels))
    return trainer
