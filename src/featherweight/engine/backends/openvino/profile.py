"""Reads the graph that OpenVINO executes, and its counters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from featherweight.engine.core.roles import Kernel

_PRODUCTS = frozenset({"Convolution", "Deconvolution", "FullyConnected", "MatMul", "RNNCell", "RNNSeq"})
_TIMED_PASSES = 3
# The counters drop what is under a microsecond.
_LEAST_MICROSECONDS = 0.5


def profiled_kernels(compiled: Any, run_batches: Callable[[], object]) -> list[Kernel]:
    """The counters are means since the start, so a pass's time is the growth of their totals.

    The first pass is left out: it generates code for each new shape.
    """
    totals = []
    for passes in range(1, _TIMED_PASSES + 2):
        run_batches()
        nodes = compiled.get_runtime_model().get_ordered_ops()
        totals.append({node.get_friendly_name(): passes * _mean_microseconds(node) for node in nodes})
    kernels, variable = [], set()
    for node in nodes:
        name, op = node.get_friendly_name(), _fact(node, "layerType")
        varies = [source.get_node().get_friendly_name() in variable for source in node.input_values()]
        if op == "Input" or any(varies):
            variable.add(name)
        # A node of constants ran once, when the model was compiled.
        if any(varies) and op != "Output":
            microseconds = max(float(np.median(np.diff([each[name] for each in totals]))), _LEAST_MICROSECONDS)
            # The kernel's name ends in the type that it computes in. `runtimePrecision` may be that of its weights.
            integer = op in _PRODUCTS and _fact(node, "primitiveType").lower().endswith(("i8", "u8"))
            reads_weight = op in _PRODUCTS and not all(varies if op.startswith("RNN") else varies[:2])
            names = name, *filter(None, _fact(node, "originalLayersNames").split(","))
            kernels.append(Kernel(op, names, integer, reads_weight, microseconds / 1000))
    return kernels


def _mean_microseconds(node: Any) -> float:
    counter = _fact(node, "execTimeMcs")
    return 0.0 if counter == "not_executed" else float(counter)


def _fact(node: Any, name: str) -> str:
    return str(node.get_rt_info()[name].astype(str))
