"""The config of `quantization.fit`."""

# The defaults are the documented ones, and every check stores a copy.

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Config, Setting
from featherweight.config.criteria import AccuracyCriterion, TuningCriterion
from featherweight.config.operators import operator_configs
from featherweight.config.recipes import complete_recipes

STATIC, DYNAMIC, AUTO = (f"post_training_{name}_quant" for name in ("static", "dynamic", "auto"))
WEIGHT_ONLY = "post_training_weight_only"

_APPROACHES = {"static": STATIC, "dynamic": DYNAMIC, "auto": AUTO, "weight_only": WEIGHT_ONLY}
_BACKENDS = "default", "ipex", "itex", *(f"onnxrt_{name}_ep" for name in ("trt", "cuda", "dnnl", "dml"))


def _approach(name: str, value: Any) -> str:
    return value if value in _APPROACHES.values() else _APPROACHES[checks.one_of(*_APPROACHES)(name, value)]


class PostTrainingQuantConfig(Config):
    device = Setting(checks.one_of("cpu", "gpu", "npu", "xpu"))
    backend = Setting(checks.one_of(*_BACKENDS))
    domain = Setting(checks.one_of("auto", "cv", "object_detection", "nlp", "recommendation_system"))
    recipes = Setting(complete_recipes)
    quant_format = Setting(checks.one_of("default", "QDQ", "QOperator"))
    inputs = Setting(checks.list_of(checks.text, empty=True))
    outputs = Setting(checks.list_of(checks.text, empty=True))
    approach = Setting(_approach)
    calibration_sampling_size = Setting(checks.list_of(checks.whole(1)))
    op_type_dict = Setting(checks.optional(operator_configs))
    op_name_dict = Setting(checks.optional(operator_configs))
    reduce_range = Setting(checks.optional(checks.flag))
    excluded_precisions = Setting(checks.list_of(checks.one_of("bf16", "fp16"), empty=True))
    quant_level = Setting(checks.one_of("auto", 0, 1))
    accuracy_criterion = Setting(checks.instance_of(AccuracyCriterion))
    tuning_criterion = Setting(checks.instance_of(TuningCriterion))
    diagnosis = Setting(checks.flag)
    ni_workload_name = Setting(checks.text)

    def __init__(
        self,
        device: str = "cpu",
        backend: str = "default",
        domain: str = "auto",
        recipes: Mapping[str, Any] | None = {},
        quant_format: str = "default",
        inputs: Sequence[str] = [],
        outputs: Sequence[str] = [],
        approach: str = "static",
        calibration_sampling_size: int | Sequence[int] = [100],
        op_type_dict: Mapping[str, Any] | None = None,
        op_name_dict: Mapping[str, Any] | None = None,
        reduce_range: bool | None = None,
        example_inputs: object = None,
        excluded_precisions: Sequence[str] = [],
        quant_level: str | int = "auto",
        accuracy_criterion: AccuracyCriterion | None = None,
        tuning_criterion: TuningCriterion | None = None,
        diagnosis: bool = False,
        ni_workload_name: str = "quantization",
    ) -> None:
        self.device = device
        self.backend = backend
        self.domain = domain
        self.recipes = recipes
        self.quant_format = quant_format
        self.inputs = inputs
        self.outputs = outputs
        self.approach = approach
        self.calibration_sampling_size = calibration_sampling_size
        self.op_type_dict = op_type_dict
        self.op_name_dict = op_name_dict
        self.reduce_range = reduce_range
        self.example_inputs = example_inputs
        self.excluded_precisions = excluded_precisions
        self.quant_level = quant_level
        self.accuracy_criterion = AccuracyCriterion() if accuracy_criterion is None else accuracy_criterion
        self.tuning_criterion = TuningCriterion() if tuning_criterion is None else tuning_criterion
        self.diagnosis = diagnosis
        self.ni_workload_name = ni_workload_name
