"""What a framework can do, as a capability file says."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from featherweight.conf.places import Places, child, suggestion
from featherweight.conf.reading import read_yaml

_KEYS = "version", "precisions", "ops", "capabilities", "patterns"


class QueryBackendCapability(ABC):
    @abstractmethod
    def get_version(self) -> str:
        """The framework's version."""

    @abstractmethod
    def get_precisions(self) -> list[str]:
        """The precisions below fp32."""

    @abstractmethod
    def get_op_types(self) -> dict[str, list[str]]:
        """By precision."""

    @abstractmethod
    def get_fuse_patterns(self) -> dict[str, list[str]]:
        """By precision: the runs of operators that become one kernel."""

    @abstractmethod
    def get_quantization_capability(self) -> dict[str, Any]:
        """By precision and then by operator type, or `default`: the options for weights and activations."""

    @abstractmethod
    def get_mixed_precision_combination(self) -> list[str]:
        """The precisions that one model can mix on this hardware."""


def read_capabilities(file: str | os.PathLike[str], version: str) -> dict[str, Any]:
    """The entry that names the version, or else the one named `default`, with every list of names as a list."""
    entries, places = read_yaml(Path(file))
    if not isinstance(entries, list | dict) or not entries:
        raise places.error("", f"Expected a list of entries, each with {', '.join(_KEYS)}.")
    keyed = {"": entries} if isinstance(entries, dict) else {f"[{index}]": x for index, x in enumerate(entries)}
    checked = [_entry(entry, key, places) for key, entry in keyed.items()]
    for wanted in (version, "default"):
        if found := next((entry for entry in checked if wanted in entry["version"]["name"]), None):
            return found
    known = ", ".join(name for entry in checked for name in entry["version"]["name"])
    raise places.error("", f"It has entries for {known}, and none for {version}. Add one, or one named default.")


def _entry(entry: Any, key: str, places: Places) -> dict[str, Any]:
    entry = _mapping(entry, key, places)
    for name in entry.keys() - set(_KEYS):
        raise places.error(child(key, name), f"Unknown key. {suggestion(name, _KEYS)}")
    for name in _KEYS[:-1]:
        if name not in entry:
            raise places.error(key, f"The entry lacks {name}.")
    checked: dict[str, Any] = {}
    for section in ("version", "precisions", "ops", "patterns"):
        lists = _mapping(entry.get(section), where := child(key, section), places)
        checked[section] = {name: _names(value, child(where, name), places) for name, value in lists.items()}
    for section, name in (("version", "name"), ("precisions", "names")):
        if not checked[section].get(name):
            raise places.error(child(key, section), f"Expected it to have {name}.")
    return checked | {"capabilities": _options(entry["capabilities"], child(key, "capabilities"), places, depth=4)}


def _options(value: Any, key: str, places: Places, depth: int) -> Any:
    """Nested by precision, operator type, part and field."""
    if not depth:
        return _names(value, key, places)
    return {name: _options(x, child(key, name), places, depth - 1) for name, x in _mapping(value, key, places).items()}


def _mapping(value: Any, key: str, places: Places) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise places.error(key, f"Expected keys and values, found {value!r:.60}.")
    return value or {}


def _names(value: Any, key: str, places: Places) -> list[str]:
    """A list, or one text with commas."""
    parts = value if isinstance(value, list) else [] if value is None else str(value).split(",")
    if isinstance(value, dict) or any(isinstance(part, dict | list | None) for part in parts):
        raise places.error(key, f"Expected a name or a list of names, found {value!r:.60}.")
    return [str(part).strip() for part in parts if str(part).strip()]
