"""The speed of the converted module in PyTorch itself."""

from __future__ import annotations

from functools import partial

import torch
from torch import nn

from benchmarks.race import machine
from benchmarks.training.printing import print_header, print_row
from benchmarks.training.resnet18.images import Images
from benchmarks.training.resnet18.network import pretrained
from benchmarks.training.resnet18.timing import interleave, milliseconds, ratio

BATCH_SIZES = 1, 8
ROUNDS = 21


@torch.no_grad()
def report(converted: nn.Module, images: Images) -> None:
    modules, threads = (pretrained(), converted.eval()), torch.get_num_threads()
    print_header("Batch", "Float module, ms", "Converted module, ms", "Speed-up")
    torch.set_num_threads(1)
    try:
        for size in BATCH_SIZES:
            inputs, _ = images.batch(size)
            plain, integer = interleave([partial(module, inputs) for module in modules], ROUNDS)
            print_row(size, milliseconds(plain), milliseconds(integer), ratio(plain, integer))
    finally:
        torch.set_num_threads(threads)
    print(
        f"\nIn PyTorch, on one thread of a CPU {'with' if machine.has_vnni() else 'without'} VNNI: "
        f"the median and the range of {ROUNDS} interleaved rounds.\n"
    )
