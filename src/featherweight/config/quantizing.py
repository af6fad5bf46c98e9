"""What the configs of quantization share, during training or after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Config, Setting
from featherweight.config.criteria import AccuracyCriterion, TuningCriterion
from featherweight.config.frameworks import BACKENDS, DEVICES
from featherweight.config.operators import operator_configs


class QuantConfig(Config):
    """The defaults are in the subclasses' signatures, where users look for them."""

    device = Setting(checks.one_of(*DEVICES))
    backend = Setting(checks.one_of(*BACKENDS))
    inputs = Setting(checks.list_of(checks.text, empty=True))
    outputs = Setting(checks.list_of(checks.text, empty=True))
    op_type_dict = Setting(checks.optional(operator_configs))
    op_name_dict = Setting(checks.optional(operator_configs))
    reduce_range = Setting(checks.optional(checks.flag))
    quant_format = Setting(checks.one_of("default", "QDQ", "QOperator"))
    excluded_precisions = Setting(checks.list_of(checks.one_of("bf16", "fp16"), empty=True))
    quant_level = Setting(checks.one_of("auto", 0, 1))
    accuracy_criterion = Setting(checks.instance_of(AccuracyCriterion))
    tuning_criterion = Setting(checks.instance_of(TuningCriterion))

    def __init__(
        self,
        *,
        device: str,
        backend: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        op_type_dict: Mapping[str, Any] | None,
        op_name_dict: Mapping[str, Any] | None,
        reduce_range: bool | None,
        quant_format: str,
        excluded_precisions: Sequence[str],
        quant_level: str | int,
        accuracy_criterion: AccuracyCriterion | None,
        tuning_criterion: TuningCriterion | None,
    ) -> None:
        self.device = device
        self.backend = backend
        self.inputs = inputs
        self.outputs = outputs
        self.op_type_dict = op_type_dict
        self.op_name_dict = op_name_dict
        self.reduce_range = reduce_range
        self.quant_format = quant_format
        self.excluded_precisions = excluded_precisions
        self.quant_level = quant_level
        self.accuracy_criterion = AccuracyCriterion() if accuracy_criterion is None else accuracy_criterion
        self.tuning_criterion = TuningCriterion() if tuning_criterion is None else tuning_criterion
