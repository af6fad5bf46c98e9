"""The config of `quantization.fit`."""

# The defaults are the documented ones, and every check stores a copy.

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Setting
from featherweight.config.criteria import AccuracyCriterion, TuningCriterion
from featherweight.config.quantizing import QuantConfig
from featherweight.config.recipes import complete_recipes

STATIC, DYNAMIC, AUTO = (f"post_training_{name}_quant" for name in ("static", "dynamic", "auto"))
WEIGHT_ONLY = "post_training_weight_only"

_APPROACHES = {"static": STATIC, "dynamic": DYNAMIC, "auto": AUTO, "weight_only": WEIGHT_ONLY}


def _approach(name: str, value: Any) -> str:
    return value if value in _APPROACHES.values() else _APPROACHES[checks.one_of(*_APPROACHES)(name, value)]


class PostTrainingQuantConfig(QuantConfig):
    domain = Setting(checks.one_of("auto", "cv", "object_detection", "nlp", "recommendation_system"))
    recipes = Setting(complete_recipes)
    approach = Setting(_approach)
    calibration_sampling_size = Setting(checks.list_of(checks.whole(1)))
    diagnosis = Setting(checks.flag)
    ni_workload_name = Setting(checks.text)
    example_inputs: object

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
        super().__init__(
            device=device,
            backend=backend,
            inputs=inputs,
            outputs=outputs,
            op_type_dict=op_type_dict,
            op_name_dict=op_name_dict,
            reduce_range=reduce_range,
            quant_format=quant_format,
            excluded_precisions=excluded_precisions,
            quant_level=quant_level,
            accuracy_criterion=accuracy_criterion,
            tuning_criterion=tuning_criterion,
        )
        self.domain = domain
        self.recipes = recipes
        self.approach = approach
        self.calibration_sampling_size = calibration_sampling_size
        self.example_inputs = example_inputs
        self.diagnosis = diagnosis
        self.ni_workload_name = ni_workload_name
