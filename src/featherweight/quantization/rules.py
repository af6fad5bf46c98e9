"""Says which layers each part of a config is about."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from featherweight.config import PostTrainingQuantConfig
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.scheme import WEIGHTS
from featherweight.engine.tuning.space import LayerRule
from featherweight.quantization.choices import ChoiceReader
from featherweight.quantization.log import Log


@dataclass(frozen=True)
class _Pattern:
    source: str
    expression: str
    subjects: Callable[[Layer], tuple[str, ...]]

    def matches(self, layer: Layer) -> bool:
        return any(re.fullmatch(self.expression, subject) for subject in self.subjects(layer))


class Rules:
    def __init__(self, conf: PostTrainingQuantConfig, log: Log) -> None:
        self._log = log
        self._patterns: list[_Pattern] = []
        self._matched: set[_Pattern] = set()
        weights = replace(WEIGHTS, bits=7) if conf.reduce_range else WEIGHTS
        rules = [LayerRule(lambda layer: True, {"weights": weights}, "reduce_range")] if conf.reduce_range else []
        for name, subjects in (("op_type_dict", _types), ("op_name_dict", _names)):
            for expression, config in (getattr(conf, name) or {}).items():
                pattern = _Pattern(f"{name}[{expression!r}]", expression, subjects)
                settings = ChoiceReader(config, pattern.source, conf.approach, log).settings(weights)
                self._patterns.append(pattern)
                rules.append(LayerRule(partial(self._governs, pattern), settings, pattern.source))
        for end in ("first", "last"):
            if not conf.recipes[recipe := f"{end}_conv_or_matmul_quantization"]:
                rules.append(LayerRule(partial(_is_at, end), {"mode": "float"}, f"recipes[{recipe!r}]"))
        self.layer_rules = tuple(rules)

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
    return (layer.op,)


def _names(layer: Layer) -> tuple[str, ...]:
    return layer.name, *filter(None, layer.source_names)


def _is_at(end: str, layer: Layer) -> bool:
    return end in layer.ends
