"""Chooses every bundle's width together, for the least harm at each saving, by dynamic programming."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

ByWidth = Mapping[str, Mapping[int, float]]

_BINS = 2000


@dataclass(frozen=True)
class Allocation:
    widths: dict[str, int]
    saving: float
    harm: float


def allocate(harms: ByWidth, savings: ByWidth) -> list[Allocation]:
    """The allocations that no other beats in both saving and harm, from the least saving up. Harms are taken to add."""
    unit = sum(max(by_width.values()) for by_width in savings.values()) / _BINS or 1
    steps = {name: {width: max(round(x / unit), 0) for width, x in found.items()} for name, found in savings.items()}
    size = sum(max(by_width.values()) for by_width in steps.values()) + 1
    least, choices = np.full(size, np.inf), {}
    least[0] = 0
    for name, by_width in steps.items():
        options = np.full((len(by_width), size), np.inf)
        for row, (width, step) in zip(options, by_width.items(), strict=True):
            row[step:] = least[: size - step] + harms[name][width]
        least, choices[name] = options.min(0), np.array(list(by_width))[options.argmin(0)]

    def traced_back(total: int) -> Allocation:
        widths, left = {}, total
        for name in reversed(steps):
            widths[name] = int(choices[name][left])
            left -= steps[name][widths[name]]
        return Allocation({name: widths[name] for name in steps}, total * unit, float(least[total]))

    least_beyond = np.append(np.minimum.accumulate(least[::-1])[::-1][1:], np.inf)
    return [traced_back(total) for total in np.flatnonzero(least < least_beyond).tolist()]
