"""Chooses every width together, for the least harm at each saving, by dynamic programming."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

ByWidth = Mapping[str, Mapping[int, float]]

_BINS = 2000


@dataclass(frozen=True)
class Allocation:
    widths: dict[str, int]
    saving: float
    harm: float


@dataclass(frozen=True)
class Merging:
    """The entries whose width is the tokens that go on. It holds from there, and scales every later saving."""

    names: Collection[str] = ()
    scales: Mapping[int, float] = field(default_factory=lambda: {0: 1.0})
    """By width, from all down."""
    toll: float = 0
    """What one merge costs itself, when it has all the tokens to choose from."""


@dataclass(frozen=True)
class _Move:
    before: int
    after: int
    """Indices of `Merging.scales`."""
    choice: Allocation


def allocate(
    harms: ByWidth, savings: ByWidth, merging: Merging | None = None, rivals: Mapping[str, Collection[str]] = {}
) -> list[Allocation]:
    """The allocations that no other beats in both saving and harm, from the least saving up. Harms are taken to add.

    `savings` is in execution order, and has each entry's widths from the whole down. An entry is cut only if all its
    `rivals` stay whole.
    """
    merging = merging or Merging()
    most = {name: max(by_width.values()) for name, by_width in savings.items()}
    reach = sum(most[x] for x in most if x not in merging.names) + max((most[x] for x in merging.names), default=0)
    unit, size = reach / _BINS or 1, _BINS + len(savings) + 1
    least = np.full((len(merging.scales), size), np.inf)
    least[0, 0], history = 0, []
    for name in (x for x in savings if not any(x in others for others in rivals.values())):
        if name in merging.names:
            moves = list(_merges(name, harms[name], savings[name], merging))
        else:
            moves = list(_cuts(_choices(name, rivals.get(name, ()), harms, savings), merging))
        steps = [min(max(round(move.choice.saving / unit), 0), size - 1) for move in moves]
        earlier, least, taken = least, np.full_like(least, np.inf), np.zeros(least.shape, np.int32)
        for index, (move, step) in enumerate(zip(moves, steps, strict=True)):
            harm = earlier[move.before, : size - step] + move.choice.harm
            better = harm < least[move.after, step:]
            least[move.after, step:][better], taken[move.after, step:][better] = harm[better], index
        history.append((moves, steps, taken))

    def traced_back(total: int) -> Allocation:
        widths, left, level = dict[str, int](), total, int(least[:, total].argmin())
        for moves, steps, taken in reversed(history):
            index = taken[level, left]
            widths, left, level = widths | moves[index].choice.widths, left - steps[index], moves[index].before
        return Allocation({name: widths[name] for name in savings}, total * unit, float(best[total]))

    best = least.min(0)
    best_beyond = np.append(np.minimum.accumulate(best[::-1])[::-1][1:], np.inf)
    return [traced_back(total) for total in np.flatnonzero(best < best_beyond).tolist()]


def without_slight(allocation: Allocation, names: Collection[str], savings: ByWidth, least: float) -> Allocation:
    """With the named entries whole, if together they save less than `least`, and less than the others."""
    saved = sum(savings[name][allocation.widths[name]] for name in names)
    if saved >= min(least, allocation.saving / 2):
        return allocation
    whole = {name: next(iter(savings[name])) for name in names}
    return Allocation(allocation.widths | whole, allocation.saving - saved, allocation.harm)


def _choices(name: str, rivals: Collection[str], harms: ByWidth, savings: ByWidth) -> list[Allocation]:
    whole = {entry: next(iter(savings[entry])) for entry in (name, *rivals)}
    own = [Allocation(whole | {name: width}, saving, harms[name][width]) for width, saving in savings[name].items()]
    others = allocate(harms, {rival: savings[rival] for rival in rivals}) if rivals else []
    return own + [Allocation(whole | other.widths, other.saving, other.harm) for other in others]


def _cuts(choices: list[Allocation], merging: Merging) -> Iterator[_Move]:
    for level, scale in enumerate(merging.scales.values()):
        yield from (_Move(level, level, Allocation(x.widths, x.saving * scale, x.harm)) for x in choices)


def _merges(name: str, harms: Mapping[int, float], savings: Mapping[int, float], merging: Merging) -> Iterator[_Move]:
    """To go from some tokens to fewer is taken to do what it adds to going from all of them."""
    widths = list(merging.scales)
    for before, had in enumerate(widths):
        yield _Move(before, before, Allocation({name: widths[0]}, 0, 0))
        for after, kept in enumerate(widths):
            saving = savings[kept] - savings[had] - merging.toll * merging.scales[had]
            if after > before and saving > 0:
                yield _Move(before, after, Allocation({name: kept}, saving, max(harms[kept] - harms[had], 0)))
