"""Strings from models and data, made safe for a console."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from featherweight.engine.report.formatting import printable

_ASCII = str.maketrans({"×": "x", "−": "-", "–": "-", "∞": "inf"})


def literal(console: Console, text: str, style: str = "") -> Text:
    """`text` as it is: never read as markup or emoji codes, and within the console's encoding."""
    text = printable(text)
    if console.options.ascii_only:
        text = text.translate(_ASCII).encode(console.encoding, "backslashreplace").decode(console.encoding)
    return Text(text, style=style)
