"""The lines of a text file, whatever its encoding and its line ends."""

from __future__ import annotations

import re
from pathlib import Path

import charset_normalizer

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.reading import Guesses

# Given every encoding, the detector takes UTF-8 with emoji for Cyrillic, and Western text for Central European.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read_lines(path: Path, encoding: str | None = None, guesses: Guesses | None = None) -> list[str]:
    """Not `splitlines`, which also breaks at characters that occur inside sentences.

    `guesses` is given for data, whose encoding the user can name.
    """
    limits.TEXT_FILE_BYTES.check(path.stat().st_size, str(path))
    with path.open("rb") as file:
        content = file.read(path.stat().st_size if path.is_file() else limits.TEXT_FILE_BYTES.most)
    text = _decoded(content, encoding, path, guesses).rstrip("\x1a")  # Ctrl-Z ends some Windows exports
    del content
    limits.ROWS.check(max(text.count("\n"), text.count("\r")), str(path))
    lines = [line.removeprefix("\ufeff") for line in re.split(r"\r{0,2}\n|\r", text)]  # joined files have several BOMs
    longest = max(range(len(lines)), key=lambda index: len(lines[index]))
    limits.LINE_CHARACTERS.check(len(lines[longest]), f"Line {longest + 1} of {path}")
    return lines


def _decoded(content: bytes, encoding: str | None, path: Path, guesses: Guesses | None) -> str:
    if encoding:
        try:
            return content.decode(encoding)
        except UnicodeError as error:
            raise InputError(f"{path} is not in the --encoding {encoding}: {error}.") from error
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS)
    # The detector can prefer Windows-1252 for rare Chinese characters, but no file is valid UTF-8 by chance.
    decoded = next((match for match in matches if match.encoding == "utf_8"), matches.best())
    # Without a BOM, any bytes of an even number pass for UTF-16. Real lines have ends, whose other byte is zero.
    if decoded is None or (decoded.encoding.startswith("utf_16") and not decoded.bom and b"\0" not in content):
        advice = "Save it as UTF-8, or name its --encoding." if guesses else "Save it as UTF-8."
        raise InputError(f"{path} is not a text file in Unicode or Windows-1252. {advice}")
    text = str(decoded)
    if guesses and decoded.encoding == "cp1252" and (odd := re.search(r"[^\0-\x7f]", text)):
        word = text[max(odd.start() - 12, 0) : odd.end() + 12]
        guesses.tell(f"{path} is not UTF-8. Reading it as Windows-1252: if {word!r} is wrong, name its --encoding.")
    return text
