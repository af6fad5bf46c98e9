"""MindSpore cells: followed, trained with simulated quantization, converted and exported."""

import sys


def is_cell(model: object) -> bool:
    """Whether it is a MindSpore cell, or the wrapper of one. Whoever holds one has imported MindSpore."""
    return "mindspore.nn" in sys.modules and isinstance(model, sys.modules["mindspore.nn"].Cell)
