"""Says which layers each part of a config is about."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from featherweight.config.post_training import WEIGHT_ONLY
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.scheme import WEIGHTS
from featherweight.engine.tuning.space import LayerRule
from featherweight.quantization.choices import MIXED, ChoiceReader
from featherweight.quantization.log import Log

# What weight-only quantization of a PyTorch module does unless told otherwise.
_GROUPED = replace(WEIGHTS, bits=4, granularity="group", group_size=32)


@dataclass(frozen=True)
class _Pattern:
    source: str
    expression: str
    subjects: Callable[[Layer], tuple[str, ...]]
    linear_only: bool
    algorithms: frozenset[str]

    def matches(self, layer: Layer) -> bool:
        if self.linear_only and layer.kind != "linear":
            return False
        return any(re.fullmatch(self.expression, subject) for subject in self.subjects(layer))


class Rules:
    def __init__(
        self,
        conf: QuantConfig,
        log: Log,
        *,
        for_modules: bool = False,
        for_language: bool = False,
        rename: Callable[[str], str] = str,
    ) -> None:
        """`rename` makes each key of op_name_dict a pattern of the model's own names."""
        approach, recipes = getattr(conf, "approach", MIXED), getattr(conf, "recipes", {})
        self._log = log
        self._patterns: list[_Pattern] = []
        self._matched: set[_Pattern] = set()
        weights, rules = WEIGHTS, []
        if linear_first := for_modules and approach == WEIGHT_ONLY:
            weights = _GROUPED
            rules.append(LayerRule(_any, {"weights": weights}, "approach='weight_only'"))
            rules.append(LayerRule(_is_not_linear, {"mode": "float"}, "approach='weight_only'"))
        elif conf.reduce_range:
            weights = replace(WEIGHTS, bits=7)
            rules.append(LayerRule(_any, {"weights": weights}, "reduce_range"))
        if types := recipes.get(recipe := "optypes_to_exclude_output_quant"):
            rules.append(LayerRule(partial(_quantizes_output, types), {"mode": "weight_only"}, f"recipes[{recipe!r}]"))
        for name, subjects in (("op_type_dict", _types), ("op_name_dict", _names)):
            for expression, config in (getattr(conf, name) or {}).items():
                reader = ChoiceReader(config, f"{name}[{expression!r}]", approach, log, for_modules, for_language)
                # Scripts say ".*" for every layer that 2.x could make weight-only, which is every linear one.
                linear_only = linear_first and expression == ".*"
                own = rename(expression) if subjects is _names else expression
                pattern = _Pattern(reader.source, own, subjects, linear_only, frozenset(reader.algorithms))
                settings = ({"mode": "weight_only"} if linear_first else {}) | reader.settings(weights)
                self._patterns.append(pattern)
                rules.append(LayerRule(partial(self._governs, pattern), settings, pattern.source))
        for end in ("first", "last"):
            if not recipes.get(recipe := f"{end}_conv_or_matmul_quantization", True):
                rules.append(LayerRule(partial(_is_at, end), {"mode": "float"}, f"recipes[{recipe!r}]"))
        self.layer_rules = tuple(rules)

    def asks_for(self, algorithm: str) -> bool:
        return any(algorithm in pattern.algorithms for pattern in self._patterns)

    def algorithms(self, layer: Layer) -> frozenset[str]:
        return next((x.algorithms for x in reversed(self._patterns) if x.matches(layer)), frozenset())

    def _governs(self, pattern: _Pattern, layer: Layer) -> bool:
        """Only the last match counts, so that a name can bring back a layer whose type stays in float."""
        matching = [other for other in self._patterns if other.matches(layer)]
        self._matched.update(matching)
        return matching[-1:] == [pattern]

    def log_unmatched(self) -> None:
        """After the search, which is what shows the rules the model's layers."""
        for pattern in self._patterns:
            if pattern not in self._matched:
                self._log.no_effect(pattern.source, "it matches no layer that has weights")


def _types(layer: Layer) -> tuple[str, ...]:
    return layer.op, *layer.source_types


def _names(layer: Layer) -> tuple[str, ...]:
    return layer.name, *filter(None, layer.source_names)


def _quantizes_output(types: list[str], layer: Layer) -> bool:
    """Only a convolution's integer kernel does, and it has no other kind."""
    return layer.kind == "conv" and not set(types).isdisjoint(_types(layer))


def _is_at(end: str, layer: Layer) -> bool:
    return end in layer.ends


def _any(layer: Layer) -> bool:
    return True


def _is_not_linear(layer: Layer) -> bool:
    return layer.kind != "linear"
