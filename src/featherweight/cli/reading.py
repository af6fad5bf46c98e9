"""The options that say how to read the data, declared once for every command that takes --data."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from typer import Option

_OPTIONS = {
    "input_columns": ("A,B", "The table's input columns, if ambiguous."),
    "label_column": ("NAME", "The table's label column, if ambiguous."),
    "classes": ("A,B|FILE", "The model's class names in order. Or sorted, or none if sub-folders are no classes."),
    "encoding": ("NAME", "Of a text file, such as cp1251. [default: Unicode or Windows-1252]"),
    "decimal": ("point|comma", "The table's decimal mark, if ambiguous."),
    "image_size": ("224|HxW", "The size that the model gets its images at. [default: the model's]"),
    "resize": ("HOW", "crop, stretch, pad, or the shorter side before a crop, such as 256. [default: crop]"),
    "mean": ("R,G,B", "Subtracted from each pixel, such as 0.485,0.456,0.406 or 127.5."),
    "std": ("R,G,B", "What each pixel is then divided by, such as 0.229,0.224,0.225 or 127.5."),
    "color": ("rgb|bgr|grey", "The model's channels. [default: rgb, or grey if it has one]"),
    "layout": ("nchw|nhwc", "Where the model has its channels, if it does not declare that."),
}


def with_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer these options in the place of the command's `**reading`."""
    hints = get_type_hints(command, include_extras=True)
    hints |= {name: Annotated[str | None, Option(metavar=x, help=text)] for name, (x, text) in _OPTIONS.items()}
    *own, reading = inspect.signature(command).parameters.values()
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in _OPTIONS]
    del hints[reading.name]
    declared: Any = command
    declared.__signature__ = inspect.Signature([x.replace(annotation=hints[x.name]) for x in (*own, *added)])
    declared.__annotations__ = hints
    return command
