"""Says how to add an optional extra that is missing."""

from __future__ import annotations

import importlib.util
import shlex
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from featherweight.engine.core.errors import InputError


class MissingExtra(InputError, ModuleNotFoundError):
    """A feature needs packages that the base install leaves out."""


def require(what: str, packages: Iterable[str], extra: str, otherwise: str = "") -> None:
    """Refuses `what` unless all of `packages` can be found. None is imported. `otherwise` is a sentence."""
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        error = MissingExtra(f"{what} needs {' and '.join(missing)}. {otherwise} ".rstrip() + f" {how_to_add(extra)}")
        error.name = missing[0]
        raise error


def how_to_add(extra: str) -> str:
    """A sentence that ends with a command. `extra` may be several, with commas between them.

    The command names the extra's own packages: a registry's package called featherweight would not be this one.
    """
    wanted = _requirements(extra.split(",")) or ["--editable", f"{Path(__file__).parents[4]}[{extra}]"]
    if importlib.util.find_spec("pip") or not _installed_by_uv():
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return f"Add the extra featherweight[{extra}] with: {as_typed([*installer, *wanted])}"


def as_typed(arguments: Iterable[str]) -> str:
    """A command line for this system's shell."""
    if sys.platform != "win32":
        return shlex.join(arguments)
    # cmd.exe takes < and > for redirections, and knows no single quotes.
    return " ".join(f'"{x}"' if set(x) & set("<>") else subprocess.list2cmdline([x]) for x in arguments)


def _requirements(extras: list[str]) -> list[str]:
    """Empty for a checkout that is not installed, or that has gained the extra since."""
    declared = _declared("featherweight")
    found = [[x for x in declared if x.marker and x.marker.evaluate({"extra": extra})] for extra in extras]
    if not all(found):
        return []
    own, base = [x for each in found for x in each], [x for x in declared if not x.marker]
    # pip downgrades NumPy under a package that needs the newer one, unless that package is named too.
    moved = {x.name for x in own} & {x.name for x in base}
    affected = [x for x in base if x.name not in moved and moved & {needed.name for needed in _declared(x.name)}]
    return [
        text for part in (own, affected) for text in sorted({f"{x.name}{_extras_of(x)}{x.specifier}" for x in part})
    ]


def _declared(package: str) -> list[Requirement]:
    try:
        return [Requirement(text) for text in metadata.requires(package) or ()]
    except metadata.PackageNotFoundError:
        return []


def _extras_of(requirement: Requirement) -> str:
    return f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""


def _installed_by_uv() -> bool:
    return any((x.read_text("INSTALLER") or "").strip() == "uv" for x in metadata.distributions(name="featherweight"))
