"""The race's peers, less those that cannot be the fastest, and the best of them in one runtime."""

from __future__ import annotations

from benchmarks.race import machine, recipes, rules
from benchmarks.race.judge import Judge
from benchmarks.race.peers import Peers
from benchmarks.race.results import ONNXRUNTIME, Entry
from benchmarks.race.workload import Workload

# In the race, the others are far slower than these or give the same kernels, or ruin the model.
_FOR_TRANSFORMERS, _FOR_CONVOLUTIONS = ("dynamic", "fused", "matmul"), ("static", "percentile", "nncf")


def contenders(workload: Workload, runtime: str = ONNXRUNTIME) -> Peers:
    names: tuple[str, ...] = _FOR_TRANSFORMERS if workload.traits.transformer else _FOR_CONVOLUTIONS
    if runtime != ONNXRUNTIME:
        names = ("nncf",)
    elif machine.saturates():
        names += tuple(f"{name}-reduced" for name in names)
    offered = recipes.recipes(workload.traits, machine.saturates(), control_seconds=0)
    return Peers(workload, [recipe for recipe in offered if recipe.name in names])


def fastest_accurate(judge: Judge, timed: list[Entry]) -> Entry:
    for peer in sorted(timed, key=lambda peer: -(peer.speedup or 0)):
        peer.score = judge.score(peer, rules.ruled_out)
        # The original is timed in ONNX Runtime, so it takes no other runtime's peer's place.
        beats_float = (peer.speedup or 0) > 1 or peer.runtime != ONNXRUNTIME
        if beats_float and rules.qualifies(peer, judge.rows):
            return peer
    return judge.original
