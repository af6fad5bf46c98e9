"""The schema of training loops, of pruning and of distillation."""

from __future__ import annotations

from typing import Any

from featherweight.conf.dotdict import DotDict
from featherweight.conf.places import BadKey, child
from featherweight.conf.pruner import Pruner
from featherweight.conf.schema_data import DATALOADER, POSTPROCESS
from featherweight.conf.section import (
    Section,
    anything,
    arguments_of,
    choice,
    each,
    named,
    number,
    text,
    unsupported,
    whole,
)
from featherweight.config import WeightPruningConfig, checks
from featherweight.config.checks import Check
from featherweight.config.distillation import (
    IntermediateLayersKnowledgeDistillationLossConfig,
    KnowledgeDistillationLossConfig,
    SelfKnowledgeDistillationLossConfig,
)
from featherweight.engine.core.patterns import Pattern
from featherweight.engine.core.sparsity_schedule import DECAYS

TILES = "tile_pattern_"
DISTILLATION_LOSSES: dict[str, type] = {
    "KnowledgeDistillationLoss": KnowledgeDistillationLossConfig,
    "IntermediateLayersKnowledgeDistillationLoss": IntermediateLayersKnowledgeDistillationLossConfig,
    "SelfKnowledgeDistillationLoss": SelfKnowledgeDistillationLossConfig,
}


def _distillation_loss(kind: type) -> Check[Any]:
    """The config class has a check for each of its arguments."""

    def field(name: str, value: Any) -> Any:
        setattr(kind(), name.rpartition(".")[2], value)
        return anything(name, value)

    def check(name: str, value: Any) -> Any:
        arguments = Section(dict.fromkeys(arguments_of(kind).fields, field))(name, value)
        kind(**arguments)
        return arguments

    return check


def _reduction(name: str, value: Any) -> str:
    return choice("mean", "sum", "none", refused=_KERAS_REDUCTIONS)(name, "none" if value == "None" else value)


def _sparsity(name: str, value: Any) -> float:
    if (found := number(0, 1)(name, value)) == 1:
        raise checks.expected(name, "below 1", value)
    return found


def _frequency(name: str, value: Any) -> float:
    if not (found := number(0)(name, value)):
        raise checks.expected(name, "above 0", value)
    return found


def _pattern(name: str, value: Any) -> str:
    Pattern.parse(text(name, value).removeprefix(TILES))
    return str(value)


def _step_type(name: str, value: Any) -> str:
    if value != "basic_magnitude":
        WeightPruningConfig(pruning_type=value)
    return str(value)


def _in_order(first: str, last: str) -> Any:
    def rule(name: str, section: DotDict) -> None:
        if section.get(first, 0) > section.get(last, float("inf")):
            message = f"{child(name, last)} is {section[last]}, which is below its {first}, {section[first]}."
            raise BadKey(child(name, last), message)

    return rule


def _approach(types: Check[str], defaults: dict[str, Any], ranges: list[tuple[str, str]]) -> Section:
    fields = _PRUNER | {"prune_type": types}

    def pruner(name: str, value: Any) -> Pruner:
        return Pruner(**Section(fields)(name, vars(value) if isinstance(value, Pruner) else value))

    def rule(name: str, section: DotDict) -> None:
        merged = {f"{name}.pruners[{i}]": DotDict(x.over(section)) for i, x in enumerate(section.pruners or ())}
        for path, settings in (merged or {name: section}).items():
            for first, last in ranges if settings.prune_type != "pattern_lock" else ():
                _in_order(first, last)(path, settings)

    return Section(fields | {"pruners": each(pruner)}, {"target_sparsity": 0.97} | defaults, rule=rule)


_KERAS_REDUCTIONS = dict.fromkeys(("auto", "sum_over_batch_size"), "TensorFlow")
_RATE = {"learning_rate": number(0), "weight_decay": number(0)}
_SGD = Section(
    _RATE | {"momentum": number(0), "dampening": number(0, 1), "nesterov": checks.flag}, {"learning_rate": 0.001}
)
_ADAM = Section(
    _RATE | {"beta_1": number(0, 1), "beta_2": number(0, 1), "epsilon": number(0), "amsgrad": checks.flag},
    {"learning_rate": 0.001, "epsilon": 1e-7},
)
_CRITERIA: dict[str, Check[Any]] = {
    "CrossEntropyLoss": Section({"reduction": _reduction, "from_logits": checks.flag}, {"reduction": "mean"}),
    "MSELoss": Section({"reduction": _reduction}, {"reduction": "mean"}),
    "SparseCategoricalCrossentropy": unsupported("TensorFlow"),
    **{name: _distillation_loss(kind) for name, kind in DISTILLATION_LOSSES.items()},
}
TRAIN = Section(
    {
        "start_epoch": whole(0),
        "end_epoch": whole(0),
        "epoch": whole(1),
        "iteration": whole(-1),
        "frequency": whole(1),
        "optimizer": named({"SGD": _SGD, "Adam": _ADAM, "AdamW": _ADAM}),
        "criterion": named(_CRITERIA),
        "dataloader": DATALOADER,
        "postprocess": POSTPROCESS,
        "execution_mode": choice("eager", refused={"graph": "TensorFlow"}),
        "hostfile": text,
    },
    {"start_epoch": 0, "optimizer": "SGD"},
    rule=_in_order("start_epoch", "end_epoch"),
)

_names = checks.list_of(text, empty=True)
_PRUNER: dict[str, Check[Any]] = {
    **dict.fromkeys(("start_epoch", "end_epoch", "start_step", "end_step"), whole(0)),
    **dict.fromkeys(("initial_sparsity", "target_sparsity"), _sparsity),
    **dict.fromkeys(("names", "excluded_names", "extra_excluded_names", "prune_layer_type"), _names),
    "update_frequency": _frequency,
    "update_frequency_on_step": whole(1),
    "max_sparsity_ratio_per_layer": number(0, 1),
    "method": choice("per_tensor", "per_channel"),
    "prune_domain": choice("global", "local"),
    "sparsity_decay_type": choice(*DECAYS),
    "pattern": _pattern,
    "parameters": lambda name, value: anything(name, checks.mapping(name, value)),
}
_BY_EPOCH = _approach(
    choice("basic_magnitude", "pattern_lock", "gradient_sensitivity", "group_lasso"),
    {"initial_sparsity": 0.0, "start_epoch": 0, "end_epoch": 4},
    [("start_epoch", "end_epoch"), ("initial_sparsity", "target_sparsity")],
)
_BY_STEP = _approach(_step_type, {"start_step": 0, "end_step": 0}, [("start_step", "end_step")])
PRUNING = Section(
    {"train": TRAIN, "approach": Section({"weight_compression": _BY_EPOCH, "weight_compression_pytorch": _BY_STEP})},
    {"train": {}},
)
DISTILLATION = Section({"train": TRAIN}, {"train": {}})
