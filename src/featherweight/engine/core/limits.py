"""The most that a user's file may hold. Each is above real use, and is checked before the memory is spent."""

from __future__ import annotations

from dataclasses import dataclass

from featherweight.engine.core.errors import InputError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    advice: str

    def check(self, found: float, what: str) -> None:
        if found > self.most:
            raise InputError(f"{what} is over the limit of {self.most:,} {self.unit}. {self.advice}")


_FEWER_ROWS = "A few thousand rows are enough: save a part of it."
_DAMAGED = "Check that this is the right file, and write it again."

TEXT_FILE_BYTES = Limit(1_000_000_000, "bytes in a text file", _FEWER_ROWS)
LINE_CHARACTERS = Limit(64_000_000, "characters in a line", "Write one row per line, and large arrays as .npz.")
TEXT_CHARACTERS = Limit(10_000_000, "characters in a cell or a text", "Shorten it, or close its quotes.")
COLUMNS = Limit(200_000, "columns", "Save wide rows as .npz.")
CELLS = Limit(100_000_000, "cells", _FEWER_ROWS)
ROWS = Limit(20_000_000, "rows", _FEWER_ROWS)

ARRAY_HEADER_BYTES = Limit(10_000, "bytes in an array's header", _DAMAGED)
ROW_BYTES = Limit(1_000_000_000, "bytes in a row", "The first axis must count the rows.")
LABEL_VALUES = Limit(1_000_000_000, "label values", _FEWER_ROWS)
UNPACKED_BYTES = Limit(64_000_000_000, "bytes once unpacked", _FEWER_ROWS)

IMAGE_PIXELS = Limit(150_000_000, "pixels", "Scale it down.")
IMAGE_ASPECT = Limit(1_000, "times as long as wide", "Crop it, or remove it.")

DOCUMENT_BYTES = Limit(256_000_000, "bytes in a JSON document", _DAMAGED)
NESTING = Limit(100, "levels of nesting", _DAMAGED)
YAML_BYTES = Limit(4_000_000, "bytes in a YAML file", _DAMAGED)
YAML_VALUES = Limit(1_000_000, "values once its aliases are expanded", "Use fewer aliases of aliases.")

GRAPH_NESTING = Limit(24, "levels of branches, loops and functions", "Check that no function calls itself.")
GRAPH_NODES = Limit(2_000_000, "nodes once its functions are inlined", "Export repeated steps as a Loop.")
SPARSE_VALUES = Limit(500_000_000, "values that a sparse tensor stands for", "Save it dense, as external data.")
