import shlex
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from featherweight import InputError
from featherweight.engine.core import extras

ROOT = Path(__file__).parents[3]


def command(extra):
    return shlex.split(extras.how_to_add(extra).partition(" with: ")[2])


def test_a_missing_package_is_named_and_the_command_comes_last():
    extras.require("This", ["json"], "optuna")
    with pytest.raises(InputError, match=r"^This needs no_such\. Or do without\. Add the extra") as caught:
        extras.require("This", ["json", "no_such"], "optuna", "Or do without.")
    assert isinstance(caught.value, ModuleNotFoundError) and caught.value.name == "no_such"
    assert str(caught.value).endswith(extras.how_to_add("optuna"))


def test_the_command_names_the_extras_packages_for_this_python(monkeypatch):
    declared = ["numpy>=1", "b[x]>=2; extra == 'one'", "a<3; extra == 'two'", "a<3; extra == 'one'", "c; extra == 'z'"]
    monkeypatch.setattr(metadata, "requires", lambda name: declared)
    monkeypatch.setattr(sys, "platform", "linux")
    assert command("one,two") == [sys.executable, "-m", "pip", "install", "a<3", "b[x]>=2"]
    assert command("one,newer")[4:] == ["--editable", f"{ROOT}[one,newer]"]


def test_an_extra_that_moves_a_base_package_names_those_that_rest_on_it(monkeypatch):
    declared = {"featherweight": ["numpy>=1", "a>=2", "b", "numpy<2; extra == 'old'"], "a": ["numpy>=2"]}
    monkeypatch.setattr(metadata, "requires", declared.get)
    monkeypatch.setattr(sys, "platform", "linux")
    assert command("old")[4:] == ["numpy<2", "a>=2"]


def test_no_extra_asks_a_registry_for_the_project():
    for extra in tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]:
        assert not [word for word in command(extra)[4:] if word.startswith("featherweight")]


def test_windows_gets_its_own_quotes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        typed = extras.as_typed([r"C:\My env\python.exe", "-m", "torch>=2"])
    assert typed == r'"C:\My env\python.exe" -m "torch>=2"'
