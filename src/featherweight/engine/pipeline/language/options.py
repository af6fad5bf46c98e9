"""Reads the options that only language models have, and their budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from featherweight.engine.backends.onnx.language.few_bits import GROUP_SIZES
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.data.metrics import MetricFunction, find_metric
from featherweight.engine.tuning.budget import DEFAULT_DROP, Budget, parse_budget
from featherweight.engine.tuning.language.judge import SCORERS

TYPES = {
    "int4": Scheme(4, narrow=False),
    "uint4": Scheme(4, signed=False, symmetric=False, narrow=False),
    "nf4": Scheme(4, signed=False, narrow=False, normal_float=True),
    "int8": Scheme(8, narrow=False),
    "uint8": Scheme(8, signed=False, symmetric=False, narrow=False),
}
FLOAT = "float"
_DEFAULT_TYPES, _DEFAULT_SIZES, _DEFAULT_ALGORITHMS = "uint4,int8,float", "32,64,128", "awq,gptq"

Listed = str | int | Sequence[str | int] | None


@dataclass(frozen=True)
class LanguageOptions:
    """As the user gave them."""

    weights: Listed = None
    group_size: Listed = None
    algorithm: Listed = None
    context: int | None = None
    activations: str | None = None

    def refuse(self, model: object) -> None:
        """For a model of another kind."""
        for name, value in vars(self).items():
            if value is not None:
                raise InputError(
                    f"--{name.replace('_', '-')} is for the Hugging Face folder or id of a causal language model, "
                    f"which {model if isinstance(model, str) else 'this'} is not. Leave it out."
                )

    def schemes(self) -> list[Scheme | None]:
        """None stands for float."""
        types = _listed(self.weights, _DEFAULT_TYPES, "--weights", [*TYPES, FLOAT])
        sizes = _listed(self.group_size, _DEFAULT_SIZES, "--group-size", list(map(str, GROUP_SIZES)))
        if types == [FLOAT]:
            raise InputError("--weights float leaves nothing to do. Add a type, such as --weights uint4,float.")
        grouped = [
            replace(TYPES[name], granularity="group", group_size=int(size))
            for name in types
            if name != FLOAT
            for size in sizes
        ]
        return [*grouped, *[None] * (FLOAT in types)]

    def rounds_inputs(self) -> bool:
        if self.activations not in (None, "int8", FLOAT):
            raise InputError(f"Expected int8 or float for --activations, found {self.activations!r}.")
        return self.activations != FLOAT

    def algorithms(self) -> set[str]:
        names = set(_listed(self.algorithm, _DEFAULT_ALGORITHMS, "--algorithm", ["rtn", "gptq", "awq"]))
        if {"rtn", "gptq"} <= names:
            raise InputError("Expected one way to round in --algorithm, rtn or gptq, found both. awq goes with either.")
        return names


def _listed(given: Listed, default: str, option: str, known: list[str]) -> list[str]:
    text = default if given is None else str(given) if isinstance(given, str | int) else ",".join(map(str, given))
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if option == "--algorithm" and (untaught := {"teq", "autoround"}.intersection(names)):
        raise InputError(f"{min(untaught)} is not supported, since it trains each block. Use --algorithm awq,gptq.")
    if not set(names) <= set(known):
        raise InputError(f"Expected one or more of {', '.join(known)} for {option}, found {text!r}.")
    return names


def for_table(scheme: Scheme | None) -> Scheme | None:
    """The runtime looks rows up in integers only."""
    if scheme and scheme.normal_float:
        return replace(TYPES["uint4"], granularity="group", group_size=scheme.group_size)
    return scheme


def type_name(scheme: Scheme | None) -> str:
    if scheme is None:
        return FLOAT
    name = "nf4" if scheme.normal_float else f"{'' if scheme.symmetric else 'u'}int{scheme.bits}"
    return f"{name} in groups of {scheme.group_size}"


def is_writable(scheme: Scheme) -> bool:
    ungrouped = replace(scheme, granularity="channel", group_size=None)
    return scheme.group_size in GROUP_SIZES and ungrouped in TYPES.values()


def language_budget(
    metric: str | MetricFunction | None, max_drop: str | float | None, min_score: float | None, *, is_fixed: bool
) -> Budget:
    """If the size or the bits are fixed and no limit is named, there is none: the loss is a price agreed to."""
    name = "perplexity" if metric is None else find_metric(metric).name
    if name not in SCORERS:
        raise InputError(f"Expected --metric perplexity or --metric kl for a language model, found {name}.")
    if max_drop is None and min_score is None:
        if is_fixed:
            return Budget(name, min_score=math.inf, higher_is_better=False)
        min_score = DEFAULT_DROP if name == "kl" else None  # a divergence of 0.01 raises perplexity by about 1%
    budget = parse_budget(name, max_drop, min_score, labelled=False)
    if name == "kl" and budget.min_score is None and budget.relative:
        raise InputError(
            "A percentage means nothing for kl, since the original's is 0. Give the most allowed, in nats per token, "
            "such as --max-drop 0.05, or use --metric perplexity."
        )
    return budget
