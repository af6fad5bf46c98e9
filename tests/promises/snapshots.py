"""The recorded descriptions. `python -m tests.promises.snapshots` records what has been added, and never a break."""

import sys
from pathlib import Path

from tests.frameworks.wheels import is_tested
from tests.promises import public
from tests.promises.comparing import breaks
from tests.promises.describing import described

RECORD = "python -m tests.promises.snapshots"
# The frameworks' environment lacks some of the other extras.
HERE = [*filter(is_tested, public.FRAMEWORKS)] or ["commands", "python"]


def _path(group):
    return Path(__file__).with_name(f"{group}.txt")


def recorded(group):
    return _path(group).read_text("utf-8").splitlines()


def record():
    found = {group: described(group) for group in HERE}
    if broken := [reason for group, lines in found.items() for reason in breaks(recorded(group), lines)]:
        sys.exit("\n".join(["Nothing was recorded, since these would break programs:", *broken]))
    for group, lines in found.items():
        _path(group).write_text("".join(f"{line}\n" for line in lines), "utf-8", newline="\n")
    print("Recorded", ", ".join(HERE))


if __name__ == "__main__":
    record()
