"""A config as an object: read from a file or a dict, filled with the defaults, and open to edits."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from featherweight.conf.dotdict import DotDict, deep_get, deep_set
from featherweight.conf.places import ConfigError, Places
from featherweight.conf.pruner import Pruner
from featherweight.conf.reading import read_yaml
from featherweight.conf.schema import SCHEMA
from featherweight.config import options

__all__ = ["Conf", "ConfigError", "DistillationConf", "Pruner", "PruningConf", "QuantConf", "cfg_from_file"]

Source = str | os.PathLike[str] | Mapping[str, Any] | None

OPTIONS = {
    "tuning.workspace.path": "workspace",
    "tuning.workspace.resume": "resume_from",
    "tuning.random_seed": "random_seed",
    "tuning.tensorboard": "tensorboard",
}
"""The keys that stand for the process's options, which are their defaults."""
_GOAL = "tuning.accuracy_criterion"


class Conf:
    """`usr_cfg` has every setting. Edits to it are checked when a component runs. The file is only ever read."""

    def __init__(self, cfg: Source = None) -> None:
        given, self.places = _read(cfg)
        self.usr_cfg = _over_defaults(given, self.places)
        for key in ("model", "model.name", "model.framework") if isinstance(cfg, str | os.PathLike) else ():
            if deep_get(given, key) is None:
                example = "model: {name: net, framework: pytorch}"
                raise self.places.error(key, f"{key} is required. A config has at least `{example}`.")
        self._complete(self.usr_cfg)
        self._limit = "absolute" if deep_get(given, f"{_GOAL}.absolute") is not None else "relative"
        self.usr_cfg = self.checked()
        self._defaults = {key: x for key, x in SCHEMA.leaves("", self.checked()) if deep_get(given, key) is None}

    def checked(self) -> DotDict:
        """A copy of `usr_cfg` as it now is."""
        goal = deep_get(self.usr_cfg, _GOAL)
        if isinstance(goal, dict) and None not in (goal.get("relative"), goal.get("absolute")):
            del goal[self._limit]  # the edit that set the other one replaces it
            self._limit = "relative" if "relative" in goal else "absolute"
        with Places({"": "usr_cfg, as edited"}).blaming(""):
            return SCHEMA("", self.usr_cfg)

    def stated(self) -> dict[str, Any]:
        """By path, what the file or an edit says, without the defaults."""
        leaves = SCHEMA.leaves("", self.checked())
        return {key: x for key, x in leaves if key not in self._defaults or x != self._defaults[key]}

    def _complete(self, settings: DotDict) -> None:
        """Adds the sections that a script would edit."""


class QuantConf(Conf):
    pass


class PruningConf(Conf):
    def _complete(self, settings: DotDict) -> None:
        if not deep_get(settings, "pruning.approach"):
            deep_set(settings, "pruning.approach.weight_compression", {})


class DistillationConf(Conf):
    def _complete(self, settings: DotDict) -> None:
        if not deep_get(settings, "distillation.train.criterion"):
            deep_set(settings, "distillation.train.criterion", "KnowledgeDistillationLoss")


Quantization_Conf, Pruning_Conf, Distillation_Conf = QuantConf, PruningConf, DistillationConf


def cfg_from_file(yaml_file: str | os.PathLike[str]) -> DotDict:
    """The file's settings over the defaults. It may be a part of a config, without `model`."""
    return _over_defaults(*_read(yaml_file))


def merged(confs: Sequence[Conf], loops: Sequence[str]) -> Conf:
    """The first config to state a setting wins. Each one's loop, at its key in `loops`, goes into the one `train`."""
    settings, places = DotDict({"train": {}}), Places()
    for conf, section in reversed(list(zip(confs, loops, strict=True))):
        stated, loop = conf.stated(), f"{section}."
        targets = [(key, key) for key in stated] + [
            (x, "train." + x[len(loop) :]) for x in stated if x.startswith(loop)
        ]
        if any(key in stated for key in (f"{loop}epoch", f"{loop}end_epoch")):  # two ways to say one thing
            settings.train.epoch = settings.train.end_epoch = None
        for key, target in targets:
            deep_set(settings, target, stated[key])
            places.update({target + x[len(key) :]: at for x, at in conf.places.items() if x.startswith(key)})
    with places.blaming(""):
        SCHEMA("", settings)
    result = Conf(settings)
    result.places = places
    return result


def _read(source: Source) -> tuple[Any, Places]:
    if isinstance(source, str | os.PathLike):
        return read_yaml(Path(source).expanduser())
    if not isinstance(source, Mapping | None):
        raise ConfigError(
            f"Expected the path of a YAML file, a dict, or an object of conf.config, found {type(source).__name__}. "
            "The classes of featherweight.config go to quantization.fit and training.prepare_compression."
        )
    return source, Places()


def _over_defaults(given: Any, places: Places) -> DotDict:
    with places.blaming(""):
        settings = SCHEMA("", given)
    for key, option in OPTIONS.items():
        if deep_get(settings, key) is None and getattr(options, option) is not None:
            deep_set(settings, key, getattr(options, option))
    return settings
