"""Reads the options that people type as text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.signature import Signature
from featherweight.engine.tuning.space import Goal, LayerRule, Space

_BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "k": 1e3, "m": 1e6, "g": 1e9}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_SECONDS: dict[str, float] = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def parse_goal(
    goal: str, min_speedup: float | None, max_size: str | int | None, time_limit: str | float | None
) -> Goal:
    if goal not in ("speed", "size"):
        raise InputError(f"Expected --goal speed or --goal size, found {goal!r}.")
    if min_speedup is not None and not min_speedup > 0:
        raise InputError(f"Expected a --min-speedup above 0, such as 1.5, found {min_speedup}.")
    return Goal(
        "speed" if goal == "speed" else "size",
        min_speedup,
        None if max_size is None else int(_quantity(max_size, _BYTES, "--max-size", "50MB")),
        None if time_limit is None else _quantity(time_limit, _SECONDS, "--time-limit", "90s, 10m or 2h"),
    )


def _quantity(text: str | float, units: dict[str, float], option: str, example: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", str(text).strip().lower())
    if match is None or match[2] not in units or float(match[1]) == 0:
        raise InputError(f"Expected a {option} such as {example}, found {text!r}.")
    return float(match[1]) * units[match[2]]


def keep_float_rules(patterns: str | Sequence[str] | None) -> tuple[LayerRule, ...]:
    return tuple(map(_keep_float_rule, [patterns] if isinstance(patterns, str) else patterns or ()))


def _keep_float_rule(pattern: str) -> LayerRule:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"Expected a regular expression for --keep-float, found {pattern!r}: {error}.") from error

    def matches(layer: Layer) -> bool:
        return any(expression.search(name) for name in (layer.name, *layer.source_names))

    return LayerRule(matches, {"mode": "float"}, f"--keep-float {pattern}", required=True)


def parse_methods(methods: str | Sequence[str], rules: tuple[LayerRule, ...]) -> Space:
    names = [name.strip() for name in methods.split(",")] if isinstance(methods, str) else list(methods)
    if not names or set(names) - {"quantize", "prune", "distill", "all"}:
        raise InputError(f"Expected --methods all, or some of quantize,prune,distill, found {','.join(names)!r}.")
    if "distill" in names and not {"prune", "all"} & set(names):
        raise InputError("Distillation repairs what was cut, so use --methods prune,distill or --methods all.")
    modes = Space.first_modes if {"quantize", "all"} & set(names) else ()
    space = Space(modes, rules, tries_cuts=bool({"prune", "all"} & set(names)))
    return replace(space, distillation="required" if "distill" in names else "if_possible" if "all" in names else "no")


def positive(value: int, option: str) -> int:
    if not isinstance(value, int) or value < 1:
        raise InputError(f"Expected a whole number of 1 or more for {option}, found {value!r}.")
    return value


def deployed_batch(batch: int | None, signature: Signature) -> int:
    fixed = signature.fixed_batch
    if batch is not None and fixed not in (None, positive(batch, "--batch")):
        raise InputError(f"The model takes batches of exactly {fixed}, but --batch is {batch}. Leave --batch out.")
    return batch or fixed or 1
