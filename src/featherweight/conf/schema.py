"""The schema of a whole config."""

from __future__ import annotations

from typing import Any

from featherweight.conf.dotdict import DotDict
from featherweight.conf.places import child
from featherweight.conf.schema_data import DATALOADER, EVALUATION
from featherweight.conf.schema_training import DISTILLATION, PRUNING, TRAIN
from featherweight.conf.section import (
    Section,
    anything,
    checked,
    choice,
    number,
    split,
    text,
    unsupported,
    whole,
    whole_of,
)
from featherweight.config import PostTrainingQuantConfig, TuningCriterion, checks
from featherweight.config.aware_training import AWARE_TRAINING
from featherweight.config.checks import ArgumentError, Check
from featherweight.config.frameworks import DEVICES, FRAMEWORKS
from featherweight.config.operators import operator_configs
from featherweight.config.post_training import AUTO, DYNAMIC, STATIC, WEIGHT_ONLY
from featherweight.config.process_options import Options
from featherweight.config.recipes import complete_recipes

ANY_FRAMEWORK = "NA"

_TENSORFLOW = dict.fromkeys(("tensorflow", "tensorflow_itex", "inteltensorflow", "keras", "itex"), "TensorFlow")
_REFUSED = _TENSORFLOW | {"pytorch_ipex": "IPEX", "ipex": "IPEX", "onnxrt_trt_ep": "TensorRT"}


def _like(config: type, setting: str) -> Check[Any]:
    """The check of an attribute of a config class."""

    def check(name: str, value: Any) -> Any:
        setattr(made := config(), setting, value)
        return getattr(made, setting)

    return check


def _recipe(key: str) -> Check[Any]:
    return lambda name, value: complete_recipes(name.rpartition(".")[0], {key: value})[key]


def _tensor(part: str, *fields: str, **others: Check[Any]) -> Section:
    def field(name: str, value: Any) -> Any:
        key = name.rpartition(".")[2]
        try:
            return operator_configs("", {"": {part: {key: value}}})[""][part][key]
        except ArgumentError as error:
            raise ArgumentError(str(error).replace(f"[''][{part!r}][{key!r}]", name)) from None

    return Section(dict.fromkeys(("granularity", "scheme", "dtype", "algorithm", *fields), split(field)) | others)


def _operators(name: str, value: Any) -> DotDict:
    found = DotDict()
    for key, config in checks.mapping(name, value).items():
        checked(operator_configs, child(name, key), {str(key): {}})
        found[str(key)] = checked(_OPERATOR, child(name, key), config)
    return found


def _strategy(name: str, value: Any) -> Any:
    return (unsupported("SigOpt") if value == "sigopt" else _like(TuningCriterion, "strategy"))(name, value)


def _goal(name: str, value: Any) -> DotDict:
    goal = _GOAL(name, value)
    if "absolute" in goal and "relative" in goal:
        raise ArgumentError(f"{name} has both relative and absolute. Keep one.")
    return goal if "absolute" in goal else DotDict({"relative": 0.01} | goal)


_OPERATOR = Section(
    {
        "weight": _tensor("weight", "bits", "group_size", bit=split(checks.list_of(number(1, 7)))),
        "activation": _tensor("activation", compute_dtype=anything),
    }
)
_RECIPES = {key: _recipe(key) for key in complete_recipes("recipes", None)} | dict.fromkeys(
    ("scale_propagation_max_pooling", "scale_propagation_concat"), unsupported("TensorFlow")
)
_LEVEL = _like(PostTrainingQuantConfig, "quant_level")
_QUANTIZATION = Section(
    {
        "approach": choice(STATIC, DYNAMIC, AUTO, WEIGHT_ONLY, AWARE_TRAINING),
        "calibration": Section(
            {"sampling_size": split(checks.list_of(whole(1))), "dataloader": DATALOADER}, {"sampling_size": 100}
        ),
        "train": TRAIN,
        "recipes": Section(_RECIPES),
        "model_wise": _OPERATOR,
        "optype_wise": _operators,
        "op_wise": _operators,
        "quant_level": _LEVEL,
        "quant_format": choice("default", "QDQ", "QOperator"),
        "reduce_range": checks.flag,
        "advance": unsupported("TensorFlow"),
    },
    {"approach": STATIC, "calibration": {}, "train": {}, "recipes": {}, "model_wise": {"weight": {}, "activation": {}}},
)
_GOAL = Section(
    {"relative": number(0), "absolute": number(0), "higher_is_better": checks.flag}, {"higher_is_better": True}
)
_STRATEGY = Section(
    {
        "name": _strategy,
        "confidence_batches": whole(1),
        "hawq_v2_loss": anything,
        "accuracy_weight": number(0),
        "latency_weight": number(0),
        **dict.fromkeys(("sigopt_api_token", "sigopt_project_id", "sigopt_experiment_name"), unsupported("SigOpt")),
    },
    {"name": "basic"},
)
_objective = _like(TuningCriterion, "objective")
_OBJECTIVES = Section(
    {"objective": split(_objective), "weight": split(checks.list_of(number(0))), "higher_is_better": anything},
    required=["objective"],
    rule=_objective,
)
_TUNING = Section(
    {
        "strategy": _STRATEGY,
        "accuracy_criterion": _goal,
        "objective": lambda name, value: _objective(name, text(name, value))[0],
        "multi_objectives": whole_of(_OBJECTIVES),
        "exit_policy": Section(
            {"timeout": number(0), "max_trials": whole(1), "performance_only": checks.flag},
            {"timeout": 0, "max_trials": 100, "performance_only": False},
        ),
        "random_seed": whole(0),
        "tensorboard": checks.flag,
        "workspace": Section(dict.fromkeys(("path", "resume"), _like(Options, "workspace"))),
        "diagnosis": anything,
    },
    {"strategy": {}, "accuracy_criterion": {}, "objective": "performance", "exit_policy": {}, "workspace": {}},
)
_MODEL = Section(
    {
        "name": lambda name, value: str(value) if isinstance(value, float) else text(name, value),
        "framework": choice(*FRAMEWORKS, ANY_FRAMEWORK, refused=_REFUSED),
        "backend": choice("default", refused=_REFUSED),
        "domain": _like(PostTrainingQuantConfig, "domain"),
        **dict.fromkeys(("inputs", "outputs"), split(checks.list_of(text, empty=True))),
    },
    {"name": "default_model_name", "framework": ANY_FRAMEWORK, "inputs": [], "outputs": []},
)
SCHEMA = Section(
    {
        "version": number(0),
        "model": _MODEL,
        "device": choice(*DEVICES),
        "use_bf16": checks.flag,
        "quant_level": _LEVEL,
        "quantization": _QUANTIZATION,
        "pruning": PRUNING,
        "distillation": DISTILLATION,
        "train": TRAIN,
        "evaluation": EVALUATION,
        "tuning": _TUNING,
        **dict.fromkeys(("mixed_precision", "graph_optimization", "nas", "auto_distillation"), anything),
    },
    {"model": {}, "device": "cpu", "quantization": {}, "train": {}, "evaluation": {}, "tuning": {}},
)
