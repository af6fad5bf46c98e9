"""The shapes in which weights are pruned, on a weight seen as a matrix of [output, rest]."""

from __future__ import annotations

import re
from dataclasses import dataclass

from featherweight.engine.core.errors import InputError


@dataclass(frozen=True)
class Pattern:
    rows: int | None = 1
    """Of a block. None is all that the matrix has."""
    columns: int | None = 1
    zeros: int | None = None
    """How many weights a pruned block loses. None is all of them."""
    heads: bool = False
    """The blocks are attention heads, which only the model's graph shows."""

    @classmethod
    def parse(cls, text: object) -> Pattern:
        if text == "mha":
            return cls(heads=True)
        side = r"([1-9]\d*|channel)"
        if (found := re.fullmatch(f"{side}x{side}", str(text))) and text != "channelxchannel":
            rows, columns = (None if x == "channel" else int(x) for x in found.groups())
            return cls(rows, columns)
        if (found := re.fullmatch(r"([1-9]\d*):(\d+)", str(text))) and int(found[1]) < int(found[2]):
            return cls(1, int(found[2]), int(found[1]))
        raise InputError(
            "Expected the pattern to be 'NxM' (as '4x1'), 'N:M' with N below M (as '2:4'), '1xchannel', 'channelx1' "
            f"or 'mha', found {text!r:.80}."
        )

    @property
    def is_channels(self) -> bool:
        return (self.rows, self.columns) in ((1, None), (None, 1))

    def block(self, rows: int, columns: int) -> tuple[int, int] | None:
        """The shape of a block in such a matrix, or None if blocks do not tile it."""
        height, width = self.rows or rows, self.columns or columns
        return None if rows % height or columns % width else (height, width)
