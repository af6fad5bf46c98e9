"""Ties a runtime's kernels to the layers that they compute."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from featherweight.engine.core.graph import Graph
from featherweight.engine.core.roles import Kernel, Runtime
from featherweight.engine.core.signature import Arrays

_PROFILED_BATCHES = 5


def profile(runtime: Runtime, path: Path, batches: Sequence[Arrays], threads: int) -> list[Kernel]:
    return runtime.kernels(path, list(islice(cycle(batches), _PROFILED_BATCHES)), threads)


def layer_times(graph: Graph, kernels: Sequence[Kernel]) -> dict[str, float]:
    """Milliseconds by layer. Kernels that lost their names in the runtime's optimizer are shared out by work."""
    owners = {alias: layer.name for layer in graph.layers.values() for alias in layer.aliases}
    owners |= {name: name for name in graph.layers}
    times = dict.fromkeys(graph.layers, 0.0)
    found, unclaimed = set(), 0.0
    for kernel in kernels:
        if kernel.reads_weight or kernel.op == "Gather":
            owner = next((owners[name] for name in kernel.names if name in owners), None)
            if owner is not None:
                times[owner] += kernel.milliseconds
                found.add(owner)
            elif kernel.reads_weight:
                unclaimed += kernel.milliseconds
    rest = [layer for layer in graph.layers.values() if layer.name not in found and layer.work]
    work = sum(layer.work for layer in rest)
    return times | {layer.name: unclaimed * layer.work / work for layer in rest}


def count_kernels(kernels: Sequence[Kernel]) -> tuple[int, int]:
    """The integer kernels, and the float kernels that read a weight."""
    return sum(kernel.integer for kernel in kernels), sum(
        kernel.reads_weight and not kernel.integer for kernel in kernels
    )
