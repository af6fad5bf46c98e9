"""The mixes of precisions that no other beats in both cost and predicted harm, from the cheapest up."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from featherweight.engine.core.scheme import Scheme
from featherweight.engine.tuning.allocation import allocate

Cost = Callable[[str, Scheme | None], float]
"""Of a layer in a scheme, or else in float."""
_Options = Mapping[str, Sequence[Scheme | None]]

# The programme counts savings in a fixed number of bins, which are wider than what a group size saves in one layer
# of a whole model. So it runs on a few layers at a time, and then on their results.
_LAYERS_AT_ONCE, _RUNGS_OF_A_PART = 8, 80


@dataclass(frozen=True)
class Rung:
    schemes: dict[str, Scheme | None]
    cost: float
    harm: float


def build_ladder(options: _Options, harms: Mapping[str, Mapping[Scheme, float]], cost: Cost) -> list[Rung]:
    """None among a layer's options is float, which comes into play once every layer has its finest integers."""

    def rungs(name: str, schemes: Sequence[Scheme | None]) -> list[Rung]:
        return [Rung({name: x}, cost(name, x), 0 if x is None else harms[name][x]) for x in schemes]

    ladder = _in_parts([rungs(name, [x for x in schemes if x]) for name, schemes in options.items()])
    if any(None in schemes for schemes in options.values()):
        finest = ladder[-1].schemes
        ladder += _in_parts([rungs(x, [finest[x], *[None] * (None in options[x])]) for x in options])[1:]
    return ladder


def _in_parts(entries: list[list[Rung]]) -> list[Rung]:
    parts = [_combined(entries[at : at + _LAYERS_AT_ONCE]) for at in range(0, len(entries), _LAYERS_AT_ONCE)]
    return _combined([[*part[: -1 : len(part) // _RUNGS_OF_A_PART + 1], part[-1]] for part in parts])


def _combined(entries: list[list[Rung]]) -> list[Rung]:
    harms = {str(at): {index: rung.harm for index, rung in enumerate(x)} for at, x in enumerate(entries)}
    dearest = [max(rung.cost for rung in entry) for entry in entries]
    savings = {str(at): {i: dearest[at] - rung.cost for i, rung in enumerate(x)} for at, x in enumerate(entries)}
    picks = [[entries[int(at)][index] for at, index in x.widths.items()] for x in allocate(harms, savings)]
    picks.append([min(entry, key=lambda rung: (rung.cost, rung.harm)) for entry in entries])  # exactly the cheapest
    ladder: list[Rung] = []
    for rung in sorted(map(_joined, picks), key=lambda rung: (rung.cost, rung.harm)):
        if not ladder or rung.harm < ladder[-1].harm:
            ladder.append(rung)
    return ladder


def _joined(rungs: list[Rung]) -> Rung:
    schemes = {name: scheme for rung in rungs for name, scheme in rung.schemes.items()}
    return Rung(schemes, sum(rung.cost for rung in rungs), sum(rung.harm for rung in rungs))
