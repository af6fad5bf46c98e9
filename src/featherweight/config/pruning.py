"""The config of pruning."""

from __future__ import annotations

import difflib
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import ArgumentError, Check, Config, Setting
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.patterns import Pattern
from featherweight.engine.core.sparsity_schedule import DECAYS

PROGRESSIVE = "_progressive"
_GRADUAL = "magnitude", "gradient", "snip", "snip_momentum"
_TYPES = *_GRADUAL, *(x + PROGRESSIVE for x in _GRADUAL), "pattern_lock", "block_mask", "retrain_free", "sparse_gpt"

_logger = logging.getLogger("featherweight")


class Options(dict[str, Any]):
    """A dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def _sparsity(name: str, value: Any) -> float:
    if checks.number(0, 1)(name, value) == 1:
        raise checks.expected(name, "below 1", value)
    return float(value)


def _pattern(name: str, value: Any) -> str:
    try:
        Pattern.parse(value)
    except InputError as error:
        raise ArgumentError(str(error)) from None
    return str(value)


def _regex(name: str, value: Any) -> str:
    try:
        re.compile(checks.text(name, value))
    except re.error as error:
        raise checks.expected(name, f"regular expressions ({error})", value) from None
    return str(value)


_CHECKS: dict[str, Check[Any]] = {
    "target_sparsity": _sparsity,
    "pruning_type": checks.one_of(*_TYPES),
    "pattern": _pattern,
    "op_names": checks.list_of(_regex, empty=True),
    "excluded_op_names": checks.list_of(_regex, empty=True),
    "backend": checks.text,
    "start_step": checks.whole(0),
    "end_step": checks.whole(0),
    "pruning_scope": checks.one_of("global", "local"),
    "pruning_frequency": checks.whole(1),
    "min_sparsity_ratio_per_op": checks.number(0, 1),
    "max_sparsity_ratio_per_op": checks.number(0, 1),
    "sparsity_decay_type": checks.one_of(*DECAYS),
    "pruning_op_types": checks.list_of(checks.text),
    "low_memory_usage": checks.flag,
    "criterion_reduce_type": checks.one_of("mean", "sum", "max"),
    "reg_type": checks.one_of("group_lasso"),
    "reg_coeff": checks.number(0),
    "parameters": checks.mapping,
    "coupled": checks.flag,
    "channel_multiple": checks.whole(1),
}


def _options(name: str, value: Any) -> Options:
    """Unknown keys are dropped, with a warning."""
    options = Options()
    for key, x in checks.mapping(name, value).items():
        if key in _CHECKS:
            options[key] = None if x is None else _CHECKS[key](key, x)
        else:
            nearest = "".join(f" Did you mean {known}?" for known in difflib.get_close_matches(str(key), _CHECKS, 1))
            _logger.warning("%s has no effect: a pruner has no such option.%s", key, nearest)
    return options


class WeightPruningConfig(Config):
    """Each dict of `pruning_configs` makes a pruner. What it leaves out comes from the other arguments.

    Those are kept in `weight_compression`. `example_inputs` shows coupled channels and heads before the first step.
    """

    pruning_configs = Setting(checks.list_of(_options, empty=True))
    weight_compression = Setting(_options)
    example_inputs: Any

    def __init__(
        self,
        pruning_configs: Sequence[Mapping[str, Any]] | None = [{}],
        target_sparsity: float = 0.9,
        pruning_type: str = "snip_momentum",
        pattern: str = "4x1",
        op_names: Sequence[str] = [],
        excluded_op_names: Sequence[str] = [],
        backend: str | None = None,
        start_step: int = 0,
        end_step: int = 0,
        pruning_scope: str = "global",
        pruning_frequency: int = 1,
        min_sparsity_ratio_per_op: float = 0.0,
        max_sparsity_ratio_per_op: float = 0.98,
        sparsity_decay_type: str = "exp",
        pruning_op_types: Sequence[str] = ["Conv", "Linear"],
        low_memory_usage: bool = False,
        *,
        criterion_reduce_type: str = "mean",
        coupled: bool = False,
        channel_multiple: int = 1,
        example_inputs: Any = None,
        **kwargs: Any,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in _CHECKS}
        self.pruning_configs = [{}] if pruning_configs is None else pruning_configs
        self.weight_compression = given | kwargs
        self.example_inputs = example_inputs

    def pruner_options(self) -> list[Options]:
        """Every option of each pruner, checked against each other."""
        self.recheck()
        defaults = dict.fromkeys(_CHECKS) | WeightPruningConfig().weight_compression | {"reg_coeff": 0.0}
        shared = defaults | _given(self.weight_compression)
        merged = [_options("pruning_configs", shared | _given(own)) for own in self.pruning_configs or [Options()]]
        for options in merged:
            for problem in _problems(options):
                raise ArgumentError(problem)
        return merged


PruningConfig = WeightPruningConfig


def _given(options: Options) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None}
    if (coefficient := given.get("parameters", {}).get("reg_coeff")) is not None:
        given["reg_coeff"] = coefficient
    return given


def _problems(options: Options) -> list[str]:
    kind, target, pattern = options.pruning_type, options.target_sparsity, Pattern.parse(options.pattern)
    start, end = options.start_step, options.end_step
    least, most = options.min_sparsity_ratio_per_op, options.max_sparsity_ratio_per_op
    steps = f"found start_step={start} and end_step={end}"
    if kind == "pattern_lock":
        return [f"pattern_lock has no schedule, so its steps must be equal; {steps}."] if start != end else []
    spans_layers = pattern.heads or options.coupled
    ceiling = pattern.zeros / pattern.columns if pattern.zeros and pattern.columns else 1
    found = f"found the pattern {options.pattern!r}"
    rules = [
        (start > end, f"Pruning cannot end before it starts; {steps}. For one shot, make them equal."),
        (
            target > ceiling,
            f"The pattern {options.pattern} reaches {ceiling:.1%} at most, found target_sparsity={target}. Lower it.",
        ),
        (
            least > min(target, most),
            f"With min_sparsity_ratio_per_op={least} the layers reach {least:.1%} or more, above target_sparsity="
            f"{target} or max_sparsity_ratio_per_op={most}. Lower it.",
        ),
        (
            options.coupled and not (pattern.is_channels or pattern.heads),
            f"coupled=True needs the pattern '1xchannel' or 'channelx1'; {found}. Set it only for such pruners.",
        ),
        (
            kind == "retrain_free" and not (pattern.is_channels or pattern.heads),
            f"retrain_free needs the pattern '1xchannel', 'channelx1' or 'mha'; {found}.",
        ),
        (kind == "block_mask" and pattern.zeros, f"block_mask prunes whole blocks, as '4x1' has; {found}."),
        (
            kind == "sparse_gpt" and spans_layers,
            "sparse_gpt prunes each layer alone, not heads or coupled channels. Choose another pruning_type.",
        ),
        (
            options.reg_type and (pattern.zeros or spans_layers),
            f"group_lasso needs a pattern of blocks, as '4x1', without coupled=True; {found}.",
        ),
    ]
    return [message for is_broken, message in rules if is_broken]
