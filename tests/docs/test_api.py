"""docs/api.md has a heading for each module, and its names in the first cells of a table."""

import re

import pytest

from tests.docs.pages import ROOT
from tests.promises import public
from tests.promises.comparing import expanded
from tests.promises.describing import described
from tests.promises.snapshots import recorded


@pytest.fixture(scope="module")
def lines():
    return [*described("python"), *(line for group in public.FRAMEWORKS for line in recorded(group))]


def documented():
    """Each dotted name, and the arguments that it is shown with. `.member` belongs to the name before it."""
    module = owner = None
    for line in (ROOT / "docs/api.md").read_text("utf-8").splitlines():
        if line.startswith("#"):
            module = (re.fullmatch(r"#+ `([\w.]+)`", line) or [None, None])[1]
        elif module and line.startswith("| `"):
            for name, arguments in re.findall(r"`([\w.]+)(\(.*?\))?`", line.split("|")[1]):
                owner = owner if name.startswith(".") else f"{module}.{name}"
                yield f"{owner} {name[1:]}" if name.startswith(".") else owner, arguments


def test_every_public_object_is_listed_under_one_of_its_names(lines):
    homes = dict(line.split(" = ") for line in lines if re.fullmatch(r"\S+ = \S+", line))
    listed = {homes.get(name, name) for name, _ in documented()}
    names = {re.match(r"[\w.]+", line)[0] for line in lines if line.startswith("featherweight")}
    assert len(names) > 100
    assert sorted(names - homes.keys() - listed) == []


def test_every_listed_name_exists_and_takes_the_arguments_shown(lines):
    """`...` stands for further parameters."""
    real, wrong = expanded(lines), []
    for name, shown in documented():
        pattern = re.escape(shown).replace(re.escape("..."), ".+")
        if name not in real or (shown and not re.fullmatch(pattern, real[name])):
            wrong.append(f"{name}{shown} is {real.get(name, 'not public')}")
    assert wrong == []
