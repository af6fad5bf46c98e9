"""Checks the lines of shell samples against the real command line, the Makefile and the extras."""

import importlib.util
import re
import shlex

import typer
from typer.testing import CliRunner

from featherweight.cli import app
from tests.docs.pages import ROOT
from tests.install.environments import PROJECT


def commands(text):
    """Each command's words, without variables, comments and the brackets round what is optional."""
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"\[(--[^\]]*)\]", r"\1", line), comments=True)
        for command in re.split(r"\0(?:&&|\|\||[|&;])(?:\0|$)", "\0".join(words)):
            if words := re.sub(r"^([A-Z_]+=[^\0]*\0)+", "", command).split("\0")[: None if command else 0]:
                yield words


def parse(arguments):
    """Raises what the command line would, short of doing the work."""
    root = typer.main.get_command(app)
    root.commands[arguments[0]].make_context(arguments[0], arguments[1:])


def run(arguments):
    assert not re.search("://|--scheduler", " ".join(arguments)), "No test may reach a sample's address: leave it out."
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def check_other(words):
    """Other programs install, train for hours or start servers. What they name in the project must exist."""
    program, rest = words[0].rpartition("/")[2], words[1:]
    if program == "make":
        targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)[1].split()
        assert {word for word in rest if "=" not in word} <= set(targets)
    if "install" in rest:
        for word in rest:
            assert not re.fullmatch(r"featherweight(\[.*\])?", word), "The project is on no registry: give its path."
            if extras := re.match(r"(?:\.|featherweight)\[(.*?)\]", word):
                assert set(extras[1].split(",")) <= PROJECT["optional-dependencies"].keys()
    if "-m" in rest[:-1] and (module := rest[rest.index("-m") + 1]).startswith(("benchmarks", "examples", "tests")):
        assert importlib.util.find_spec(module), module
    for word in rest:
        assert not word.startswith(("benchmarks/", "examples/", "tests/")) or (ROOT / word).exists(), word
