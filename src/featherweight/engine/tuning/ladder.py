"""Orders the ways to give precision back, best value first, and finds how many of them the budget needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from featherweight.engine.core.graph import Mode

ByMode = Mapping[str, Mapping[Mode, float]]

_LEAST_COST = 1e-6
# Candidates whose costs differ by less are not worth another trial.
_RESOLUTION = 0.03
# A step is a bargain if its share of the harm that is left is this many times its share of the cost.
_BARGAIN = 4
# A rung that costs this much more still ties in a race, and the tie goes to the more exact model.
_FREE = 0.02


@dataclass(frozen=True)
class Rung:
    modes: dict[str, Mode]
    """Of the layers that have stepped back so far."""
    harm: float
    cost: float


def build_ladder(harms: ByMode, costs: ByMode) -> list[Rung]:
    """Each layer's modes are listed most aggressive first. Each rung moves the layer with the most harm per cost."""
    modes = {name: list(by_mode) for name, by_mode in harms.items()}

    def best_step(name: str) -> tuple[float, str, int]:
        now = modes[name][0]
        return max(
            (
                (harms[name][now] - harms[name][mode]) / max(costs[name][mode] - costs[name][now], _LEAST_COST),
                name,
                index,
            )
            for index, mode in enumerate(modes[name][1:], 1)
        )

    steps = {name: best_step(name) for name in modes if len(modes[name]) > 1}
    rungs = [Rung({}, sum(harms[name][modes[name][0]] for name in modes), 0.0)]
    while steps:
        _, name, index = max(steps.values())
        old, new, last = modes[name][0], modes[name][index], rungs[-1]
        harm = max(last.harm - harms[name][old] + harms[name][new], 0.0)
        rungs.append(Rung(last.modes | {name: new}, harm, last.cost + max(costs[name][new] - costs[name][old], 0)))
        modes[name] = modes[name][index:]
        if len(modes[name]) > 1:
            steps[name] = best_step(name)
        else:
            del steps[name]
    return rungs


def climb(rungs: list[Rung], passes: Callable[[Rung], bool], *, refine: bool = True, excess: float = 1) -> int | None:
    """Tries rungs until one passes and, to `refine`, the cheapest is known well enough. Returns its index.

    The first is known to fail: it lost `excess` times the score allowed.
    """
    failed, passed, shrink = 0, None, 2.0
    while passed is None:
        if failed == len(rungs) - 1:
            return None
        enough = rungs[failed].harm / shrink
        index = next((i for i in range(failed + 1, len(rungs)) if rungs[i].harm <= enough), len(rungs) - 1)
        # A loss can fall as slowly as the root of the noise power. A wide miss so justifies more steps, if cheap ones.
        while rungs[index].harm * excess * excess > rungs[0].harm and _is_bargain(rungs, index):
            index += 1
        if passes(rungs[index]):
            passed = index
        else:
            failed, shrink = index, shrink * 1.5
    while refine and passed - failed > 1 and rungs[passed].cost - rungs[failed].cost > _RESOLUTION:
        middle = (rungs[passed].cost + rungs[failed].cost) / 2
        index = min(range(failed + 1, passed), key=lambda i: abs(rungs[i].cost - middle))
        if passes(rungs[index]):
            passed = index
        else:
            failed = index
    return passed


def safest_for_free(rungs: list[Rung], index: int) -> Rung:
    """The highest rung that costs next to nothing more than this one."""
    return [rung for rung in rungs[index:] if rung.cost - rungs[index].cost <= _FREE][-1]


def _is_bargain(rungs: list[Rung], index: int) -> bool:
    """Whether one of the next steps is: a layer may take several to reach float."""
    now, last = rungs[index], rungs[-1]
    return any(
        (now.harm - ahead.harm) * (last.cost - now.cost) > _BARGAIN * (ahead.cost - now.cost) * now.harm
        and ahead.harm < now.harm / 2
        for ahead in rungs[index + 1 : index + 4]
    )
