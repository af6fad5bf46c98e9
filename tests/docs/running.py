"""Runs a page's samples in order, in the working directory."""

import re
from importlib import import_module
from pathlib import Path

import yaml

from tests.docs import shell
from tests.docs.pages import ROOT, samples

# A sample may use these modules, and the names in ours, without importing them.
_MODULES = {"np": "numpy", "F": "torch.nn.functional", "nn": "torch.nn"}
_MODULES |= {x: x for x in ("featherweight", "mindspore", "onnxruntime", "torch", "transformers")}
_OURS = "featherweight", "featherweight.config", "featherweight.training", "featherweight.experimental"


class Setting:
    """What a page's samples assume. A name that a sample does not define is looked up here."""

    files = ()
    """Pairs of a file's name and the function that makes it, for each sample that mentions it."""
    are_separate = False
    """Whether each Python sample starts afresh, rather than with the names of those before it."""
    left_out = ()
    """Pairs of some words of a sample or a command, and why it is only parsed."""


class _Names(dict):
    def __init__(self, setting):
        super().__init__(__name__="__main__")
        self._setting = setting

    def __missing__(self, name):
        if hasattr(type(self._setting), name):
            return getattr(self._setting, name)
        if name in _MODULES:
            return import_module(_MODULES[name])
        for module in map(import_module, _OURS):
            if name in module.__all__:
                return getattr(module, name)
        raise KeyError(name)


def run_page(page, kind):
    names, unused = _Names(kind()), dict(kind.left_out)

    def is_run(text):
        """Also makes its files."""
        if found := [words for words, _ in kind.left_out if words in text]:
            for words in found:
                unused.pop(words, None)
            return False
        for name, make in kind.files:
            if re.search(rf"(?<![\w/.-]){re.escape(name)}", text) and not Path(name).exists():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                make(Path(name))
        return True

    for sample in samples(page):
        try:
            if sample.language == "python":
                code = compile("\n" * (sample.line - 1) + sample.text, ROOT / page, "exec")
                names = _Names(kind()) if kind.are_separate else names
                if is_run(sample.text):
                    exec(code, names)
            elif sample.language in ("sh", "bash"):
                for words in shell.commands(sample.text):
                    _run_command(words, is_run)
            elif sample.language == "yaml":
                yaml.compose(sample.text)
        except BaseException as error:
            error.add_note(f"In the sample at {sample}. Its names and files come from tests/docs/settings.py.")
            raise
    assert not unused, f"{page} no longer has these samples that are left out"


def _run_command(words, is_run):
    if words[0] == "featherweight":
        shell.parse(words[1:])
        if is_run(" ".join(words)):
            shell.run(words[1:])
    else:
        shell.check_other(words)
