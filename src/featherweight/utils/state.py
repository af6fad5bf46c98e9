"""What the process is doing, for 2.x code that asks."""

from enum import Enum


class MODE(Enum):
    QUANTIZATION = 1
    BENCHMARK = 2
    PRUNING = 3


class GLOBAL_STATE:
    """`STATE` is BENCHMARK within an instance of `benchmark.fit`."""

    STATE = MODE.QUANTIZATION
