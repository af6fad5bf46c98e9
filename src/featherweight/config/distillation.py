"""The configs of distillation: the teacher, and the three kinds of loss."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import ArgumentError, Check, Config, Setting

_amount, _share = checks.number(0), checks.number(0, 1)
_EVERY_OPTIMIZER = {"learning_rate": _amount, "weight_decay": _amount}
_ADAM = checks.dict_of(
    _EVERY_OPTIMIZER | {"beta_1": _share, "beta_2": _share, "epsilon": _amount, "amsgrad": checks.flag}
)
_OPTIMIZERS = checks.dict_of(
    {
        "SGD": checks.dict_of(_EVERY_OPTIMIZER | {"momentum": _amount, "dampening": _share, "nesterov": checks.flag}),
        "Adam": _ADAM,
        "AdamW": _ADAM,
    }
)


def _temperature(name: str, value: Any) -> float:
    if not _amount(name, value):
        raise checks.expected(name, "a number above 0", value)
    return value


def _each(item: Check[Any]) -> Check[list[Any]]:
    """None, like an empty list, asks for the defaults."""
    return lambda name, value: checks.list_of(item, empty=True)(name, [] if value is None else value)


def _is_list(value: object, *lengths: int) -> bool:
    return isinstance(value, list | tuple) and (not lengths or len(value) in lengths)


def _side(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return value
    if not _is_list(value, 1, 2) or not isinstance(value[0], str):
        raise checks.expected(f"each side in {name}", '"layer", ("layer",) or ("layer", selector)', value)
    if len(value) == 2 and not isinstance(value[1], str | int | None) and not callable(value[1]):
        raise checks.expected(f"a selector in {name}", "an index, a key or a function", value[1])
    return tuple(value)


def _mapping(name: str, value: Any) -> list[Any]:
    if not _is_list(value, 1, 2):
        raise checks.expected(f"each item of {name}", "[side] or [student_side, teacher_side]", value)
    return [_side(name, side) for side in value]


def _group(name: str, value: Any) -> list[list[Any]]:
    if not _is_list(value) or not value or not all(_is_list(pair, 2) for pair in value):
        raise checks.expected(f"each item of {name}", "a list of [student_key, teacher_key] pairs", value)
    return [list(pair) for pair in value]


def _logit_types(name: str, value: Any) -> list[str]:
    if not _is_list(value, 2):
        raise checks.expected(name, 'two names, such as ["CE", "KL"]', value)
    return checks.list_of(checks.one_of("CE", "KL", "MSE"))(name, value)


def _logit_weights(name: str, value: Any) -> list[float]:
    weights = checks.list_of(_share)(name, value)
    if len(weights) != 2 or not math.isclose(sum(weights), 1, abs_tol=1e-6):
        raise checks.expected(name, "two numbers that sum to 1", value)
    return weights


class KnowledgeDistillationLossConfig(Config):
    """Matches the teacher's logits. The first type and weight belong to the loss that the loop computes itself."""

    temperature = Setting(_temperature)
    loss_types = Setting(_logit_types)
    loss_weights = Setting(_logit_weights)
    class_axis = Setting(checks.whole(-64))

    def __init__(
        self,
        temperature: float = 1.0,
        loss_types: Sequence[str] = ["CE", "CE"],
        loss_weights: Sequence[float] = [0.5, 0.5],
        *,
        class_axis: int = -1,
    ) -> None:
        self.temperature = temperature
        self.loss_types = loss_types
        self.loss_weights = loss_weights
        self.class_axis = class_axis


class _MappedLossConfig(Config):
    """A loss with one term for each item of `layer_mappings`."""

    layer_mappings: Setting[list[Any]]
    loss_types: Setting[list[str]]
    loss_weights = Setting(_each(_amount))
    add_origin_loss = Setting(checks.flag)
    _default_type: str

    def terms(self) -> list[tuple[Any, str, float]]:
        """Each mapping with its type and weight, the defaults filled in."""
        count = len(self.layer_mappings)
        for name, values in (("loss_types", self.loss_types), ("loss_weights", self.loss_weights)):
            if values and len(values) != count:
                raise checks.expected(name, f"empty, or as long as layer_mappings ({count})", values)
        types = self.loss_types or [self._default_type] * count
        weights = self.loss_weights or [1 / count for _ in range(count)]
        return list(zip(self.layer_mappings, types, weights, strict=True))


class IntermediateLayersKnowledgeDistillationLossConfig(_MappedLossConfig):
    """Matches the outputs of named layers. A mapping is `[side]` or `[student_side, teacher_side]`."""

    layer_mappings = Setting(_each(_mapping))
    loss_types = Setting(_each(checks.one_of("MSE", "L1", "KL")))
    _default_type = "MSE"

    def __init__(
        self,
        layer_mappings: Sequence[Sequence[Any]] = [],
        loss_types: Sequence[str] | None = [],
        loss_weights: Sequence[float] | None = [],
        add_origin_loss: bool = False,
    ) -> None:
        self.layer_mappings = layer_mappings
        self.loss_types = loss_types
        self.loss_weights = loss_weights
        self.add_origin_loss = add_origin_loss
        self.terms()


class SelfKnowledgeDistillationLossConfig(_MappedLossConfig):
    """Matches entries of the student's own output. A mapping is a group of `[student_key, teacher_key]` pairs."""

    layer_mappings = Setting(_each(_group))
    temperature = Setting(_temperature)
    loss_types = Setting(_each(checks.one_of("CE", "KL", "L2")))
    _default_type = "CE"

    def __init__(
        self,
        layer_mappings: Sequence[Sequence[Sequence[Any]]] = [],
        temperature: float = 1.0,
        loss_types: Sequence[str] | None = [],
        loss_weights: Sequence[float] | None = [],
        add_origin_loss: bool = False,
    ) -> None:
        self.layer_mappings = layer_mappings
        self.temperature = temperature
        self.loss_types = loss_types
        self.loss_weights = loss_weights
        self.add_origin_loss = add_origin_loss
        self.terms()


LossConfig = (
    KnowledgeDistillationLossConfig
    | IntermediateLayersKnowledgeDistillationLossConfig
    | SelfKnowledgeDistillationLossConfig
)


def _teacher(name: str, value: Any) -> Any:
    if value is not None and (not callable(value) or isinstance(value, type)):
        raise checks.expected(name, "a torch.nn.Module or a function", value)
    return value


def _criterion(name: str, value: Any) -> LossConfig:
    if not isinstance(value, LossConfig):
        raise checks.expected(name, "a KnowledgeDistillationLossConfig, or its IntermediateLayers or Self form", value)
    return value


def _optimizer(name: str, value: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(value, Mapping) or len(value) != 1:
        raise ArgumentError(
            f'Expected {name} to be like {{"SGD": {{"learning_rate": 0.0001}}}}, found {value!r:.80}. '
            "It trains only the projections between layers; the student's optimizer stays in your loop."
        )
    return _OPTIMIZERS(name, value)


def _cache(name: str, value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise checks.expected(name, "True, False or a limit in bytes", value)
    return value


class DistillationConfig(Config):
    """`optimizer` trains the projections between layers of different widths.

    `cache_teacher` keeps the teacher's outputs for rows that come again: True for up to 1 GiB, or a limit in bytes.
    """

    teacher_model = Setting(_teacher)
    criterion = Setting(_criterion)
    optimizer = Setting(_optimizer)
    cache_teacher = Setting(_cache)

    def __init__(
        self,
        teacher_model: Any = None,
        criterion: LossConfig | None = None,
        optimizer: Mapping[str, Mapping[str, Any]] | None = None,
        *,
        cache_teacher: bool | int = False,
    ) -> None:
        self.teacher_model = teacher_model
        self.criterion = KnowledgeDistillationLossConfig() if criterion is None else criterion
        self.optimizer = {"SGD": {"learning_rate": 0.0001}} if optimizer is None else optimizer
        self.cache_teacher = cache_teacher
