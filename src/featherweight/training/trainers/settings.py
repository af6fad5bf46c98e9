"""The settings that a checkpoint was trained with, so that a resumed run cannot drift from them unnoticed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from featherweight.config.checks import ArgumentError, Config

Settings = dict[str, Any]

# These have no say in what a step does, or are models and data.
_IGNORED = {"accuracy_criterion", "tuning_criterion", "cache_teacher", "teacher_model", "example_inputs"}


def settings_of(configs: Mapping[str, Any]) -> Settings:
    """Plain values, by dotted names such as `pruning[0].target_sparsity`."""
    found: Settings = {}
    for kind, conf in configs.items():
        if kind == "pruning":
            groups = {f"pruning[{index}]": options for index, options in enumerate(conf.pruner_options())}
        else:
            groups = {kind: conf}
        for name, group in groups.items():
            found |= _flattened(name, group)
    return found


def require_same(saved: Settings, own: Settings, source: str) -> None:
    """A setting that only one side has is of another release, or of a technique that the manager will miss."""
    changed = [f"{name}={saved[name]!r} (now {x!r})" for name, x in own.items() if saved.get(name, x) != x]
    if changed:
        raise ArgumentError(
            f"{source} was trained with {', '.join(changed)}. Resume with the same configs, or load only its weights "
            "into the model and begin a new run."
        )


def _flattened(name: str, group: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(group, Config):
        yield name, type(group).__name__
    for key, value in (vars(group) if isinstance(group, Config) else group).items():
        if isinstance(value, Config) and key not in _IGNORED:
            yield from _flattened(f"{name}.{key}", value)
        elif key not in _IGNORED and not key.startswith("_"):
            yield f"{name}.{key}", _plain(value)


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(x) for x in value]
    return "a function" if callable(value) else type(value).__name__
