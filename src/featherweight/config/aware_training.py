"""The config of quantization-aware training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Setting
from featherweight.config.criteria import AccuracyCriterion, TuningCriterion
from featherweight.config.quantizing import QuantConfig

AWARE_TRAINING = "quant_aware_training"


class QuantizationAwareTrainingConfig(QuantConfig):
    """`delay` and the two `freeze_` settings count training steps. The first `delay` steps are trained in float."""

    approach = Setting(checks.one_of(AWARE_TRAINING))
    model_name = Setting(checks.text)
    range_method = Setting(checks.one_of("moving_average", "learned"))
    range_momentum = Setting(checks.number(0, 1))
    delay = Setting(checks.whole(0))
    freeze_ranges_after = Setting(checks.optional(checks.whole(0)))
    freeze_batchnorm_after = Setting(checks.optional(checks.whole(0)))

    def __init__(
        self,
        device: str = "cpu",
        backend: str = "default",
        inputs: Sequence[str] = [],
        outputs: Sequence[str] = [],
        op_type_dict: Mapping[str, Any] | None = None,
        op_name_dict: Mapping[str, Any] | None = None,
        reduce_range: bool | None = None,
        model_name: str = "",
        quant_format: str = "default",
        excluded_precisions: Sequence[str] = [],
        quant_level: str | int = "auto",
        accuracy_criterion: AccuracyCriterion | None = None,
        tuning_criterion: TuningCriterion | None = None,
        *,
        range_method: str = "moving_average",
        range_momentum: float = 0.95,
        delay: int = 0,
        freeze_ranges_after: int | None = None,
        freeze_batchnorm_after: int | None = None,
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
        self.approach = AWARE_TRAINING
        self.model_name = model_name
        self.range_method = range_method
        self.range_momentum = range_momentum
        self.delay = delay
        self.freeze_ranges_after = freeze_ranges_after
        self.freeze_batchnorm_after = freeze_batchnorm_after
