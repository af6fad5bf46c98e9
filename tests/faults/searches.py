"""Runs searches that end where a test wants them to."""

import json

import pytest

import featherweight
from featherweight.engine.core.progress import Progress
from featherweight.engine.tuning.history import History


class Killed(BaseException):
    """Nothing in the engine catches it, so a run leaves what it would after a kill."""


class Watcher(Progress):
    def __init__(self):
        self.tasks, self.notes = [], []

    def task(self, description, total=None):
        self.tasks.append(description)
        return super().task(description, total)

    def note(self, message):
        self.notes.append(message)


def compress(case, out, **options):
    """For size, so that no timing decides what a test sees."""
    options = {"goal": "size", "min_score": 25, "resume": True} | options
    return featherweight.compress(options.pop("model", case.proto), options.pop("data", case.rows), out=out, **options)


def stopped(case, out, after, error=Killed, **options):
    """Raises the error once the history has a trial that `after` accepts. Returns the history's lines."""

    def add(self, trial, add=History.add):
        add(self, trial)
        if after(trial):
            raise error

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(History, "add", add)
        if error is Killed:
            with pytest.raises(Killed):
                compress(case, out, **options)
        else:
            compress(case, out, **options)
    return lines(out)


def lines(out):
    return (out / "history.jsonl").read_text().splitlines()


def path_of(history):
    return [(x["description"], x["recipe"], x["outcome"]) for x in map(json.loads, history)]


def files_in(folder):
    return {x.relative_to(folder).as_posix(): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def passed(trial):
    return trial.outcome == "within_budget"
