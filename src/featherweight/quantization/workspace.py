"""What one call of `fit` leaves in `options.workspace`, and takes up from `options.resume_from`."""

from __future__ import annotations

import json
import math
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError

from featherweight._version import __version__
from featherweight.config import options
from featherweight.config.checks import Config
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.core.files import file_hash, write_text
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.roles import Artifact
from featherweight.engine.report.events import EventWriter
from featherweight.engine.tuning.archive import keep, rebuild
from featherweight.engine.tuning.history import trial_fields
from featherweight.engine.tuning.journal import Journal
from featherweight.engine.tuning.snapshot import SNAPSHOT, Entry, Run, Snapshot
from featherweight.engine.tuning.trial import Trial
from featherweight.quantization.log import Log
from featherweight.utils.history import operator_configs

DEPLOY, DEPLOY_VERSION = "deploy.yaml", 1
# They steer the search and judge its trials, but change no trial's model.
_FREE_TO_CHANGE = "tuning_criterion", "accuracy_criterion", "quant_level"


class Workspace(Journal):
    def __init__(self, conf: QuantConfig, framework: str, log: Log, *, is_idle: bool = False) -> None:
        """An idle one is that of a rank which runs no search. It reads and writes nothing."""
        self._config, self._framework, self._log = _plain(conf), framework, log
        self._folder = Path(options.workspace).expanduser().absolute()
        self._resumed = Snapshot.load(options.resume_from) if options.resume_from and not is_idle else None
        self._snapshot = Snapshot(self._folder / SNAPSHOT, self._resumed.runs if self._resumed else [])
        self._events: EventWriter | None = None
        self._run: Run | None = None
        self._earlier_entries: list[Entry] = []
        self._is_started = self._is_unwritable = False
        runs = [run for run in self._snapshot.runs if _is_alike(run.config, self._config)]
        self._earlier_scores = {run.model: run.scores for run in runs}
        self._earlier_scores |= {entry.model: entry.scores for run in runs for entry in run.entries}
        self._scores: dict[Path, list[float | None]] = {}
        if options.tensorboard and not is_idle:
            with self._forgiving():
                self._events = EventWriter(self._folder / "tensorboard")

    @property
    def has_searched(self) -> bool:
        """Whether the run that is resumed got as far as the search."""
        return any(entry.searched for entry in self._earlier_entries)

    def earlier_scores(self, model: Path) -> list[float]:
        """What the evaluator said of this very file in the run that is resumed, if anything."""
        scores = self._earlier_scores.get(file_hash(model), []) if self._earlier_scores else []
        return [math.nan if score is None else score for score in scores]

    def note_scores(self, model: Path, scores: list[float]) -> None:
        self._scores[model] = [score if math.isfinite(score) else None for score in scores]

    def begin(self, original: Artifact, score: float | None) -> None:
        if self._run:
            return
        model, runs = file_hash(original.path), self._snapshot.runs
        self._run = next((run for run in runs if run.model == model and _is_alike(run.config, self._config)), None)
        if self._run is None:
            if self._resumed:
                self._log.warn(f"{self._resumed.path} has no run of this model and config, so tuning starts afresh.")
            scores = self._scores.get(original.path, [] if score is None else [score])
            runs.append(Run(__version__, self._framework, self._config, model, original.bytes, scores))
            self._run = runs[-1]
        self._run.config, self._run.chosen, self._earlier_entries = self._config, None, list(self._run.entries)
        self._plot(0, score=score, speedup=1.0, megabytes=original.bytes / 1e6)

    def earlier(self, folder: Path, *, searched: bool = True) -> Iterator[tuple[Trial, Artifact]]:
        for entry in self._earlier_entries:
            if self._resumed and entry.searched == searched:
                yield entry.to_trial(), rebuild(entry.files, self._resumed.store, folder / uuid.uuid4().hex)

    def add(self, trial: Trial, artifact: Artifact, graph: Graph) -> None:
        self.add_trial(trial, artifact, {name: layer.op for name, layer in graph.layers.items()})

    def add_trial(self, trial: Trial, artifact: Artifact, types: dict[str, str], *, searched: bool = True) -> None:
        assert self._run, "begin() comes first"
        model, fields, entries = file_hash(artifact.path), trial_fields(trial), self._run.entries
        # A trial that was made outside the search is met again, by the search or by a resumed run.
        place = next((i for i, x in enumerate(entries) if x.model == model and not x.searched), len(entries))
        scores = self._scores.get(artifact.path, [] if trial.score is None else [fields["score"]])
        with self._writing():
            files = keep(artifact, self._snapshot.store)
            entries[place : place + 1] = [Entry(fields, model, scores, types, files, searched)]
        self._plot(place + 1, score=trial.score, speedup=trial.speedup, megabytes=artifact.bytes / 1e6)

    def finish(self, result: Artifact | None) -> None:
        assert self._run, "begin() comes first"
        model = result and file_hash(result.path)
        self._run.chosen = next((i for i, entry in enumerate(self._run.entries) if entry.model == model), None)
        with self._writing():
            if self._run.chosen is not None:
                layers = operator_configs(self._run.entries[self._run.chosen])
                deployed = {"version": DEPLOY_VERSION, "framework": self._framework}
                deployed["layers"] = {name: {"type": op, **config} for (name, op), config in layers.items()}
                write_text(self._folder / DEPLOY, yaml.safe_dump(deployed, sort_keys=False, allow_unicode=True))
        self.close()

    def close(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Saves the history after the block."""
        with self._forgiving():
            yield
            if not self._is_started:
                self._start()
            self._snapshot.save()
            if not self._is_started:
                self._snapshot.store.keep_only(self._snapshot.keys)
            self._is_started = True

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """A result is worth more than its history, so a failure to write only warns."""
        try:
            yield
        except (OSError, SafetensorError) as error:
            if not self._is_unwritable:
                self._log.warn(f"The history cannot be written ({error}). Call set_workspace with a writable folder.")
            self._is_unwritable = True

    def _start(self) -> None:
        """An earlier run's files stay until this one has something to say."""
        if self._run and self._run.chosen is None:
            (self._folder / DEPLOY).unlink(missing_ok=True)
        if self._resumed:
            source, store = self._resumed.store, self._snapshot.store
            for key in self._snapshot.keys:
                if key not in store:
                    store.put(source.get(key))

    def _plot(self, step: int, **values: float | None) -> None:
        for tag, value in values.items():
            if self._events and value is not None:
                self._events.scalar(f"tuning/{tag}", value, step)


def config_text(conf: Config) -> str:
    return json.dumps(_plain(conf), sort_keys=True)


def _plain(conf: Config) -> dict[str, Any]:
    """As JSON has it, with null for functions and tensors."""
    settings = {name: value for name, value in vars(conf).items() if name != "example_inputs"}
    text = json.dumps(settings, default=lambda x: vars(x) if isinstance(x, Config) else None, skipkeys=True)
    return {"kind": type(conf).__name__, **json.loads(text)}


def _is_alike(config: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return all(config[name] == other[name] for name in config.keys() & other.keys() - set(_FREE_TO_CHANGE))
