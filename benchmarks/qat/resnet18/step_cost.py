"""The time of a training step with quantization, in float steps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from benchmarks.qat.printing import print_header, print_row
from benchmarks.qat.resnet18.images import SIDE, Images
from benchmarks.qat.resnet18.timing import WARM_UP, interleave, milliseconds, ratio
from benchmarks.qat.resnet18.training import FloatTrainer, QuantizedTrainer
from featherweight.config import QuantizationAwareTrainingConfig

RANGE_METHODS = {"moving_average": "Moving average", "learned": "Learned ranges"}


def report(images: Images, batch_sizes: Sequence[int], rounds: int) -> None:
    print_header("Batch", "Float step, ms", *RANGE_METHODS.values())
    for size in batch_sizes:
        configs = [QuantizationAwareTrainingConfig(range_method=method) for method in RANGE_METHODS]
        trainers, batch = [FloatTrainer(), *map(QuantizedTrainer, configs)], images.batch(size)
        plain, *quantized = interleave([partial(trainer.step, batch) for trainer in trainers], rounds)
        print_row(size, milliseconds(plain), *(ratio(seconds, plain) for seconds in quantized))
    print(
        f"\nA whole step (forward, backward, optimizer and hooks) at {SIDE} pixels with nothing frozen, over a float "
        f"step: the median and the range of {rounds} interleaved rounds, after {WARM_UP} to warm up.\n"
    )
