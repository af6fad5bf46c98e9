"""The config of `mix_precision.fit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Setting
from featherweight.config.criteria import AccuracyCriterion, TuningCriterion
from featherweight.config.quantizing import QuantConfig


class MixedPrecisionConfig(QuantConfig):
    """`precisions` is "bf16", "fp16" or both, and reads back as a list. `precision` is its older name."""

    precisions = Setting(checks.list_of(checks.one_of("bf16", "fp16")))
    model_name = Setting(checks.text)
    example_inputs: object

    def __init__(
        self,
        device: str = "cpu",
        backend: str = "default",
        precisions: str | Sequence[str] = "bf16",
        model_name: str = "",
        inputs: Sequence[str] = [],
        outputs: Sequence[str] = [],
        quant_level: str | int = "auto",
        tuning_criterion: TuningCriterion | None = None,
        accuracy_criterion: AccuracyCriterion | None = None,
        excluded_precisions: Sequence[str] = [],
        op_name_dict: Mapping[str, Any] | None = {},
        op_type_dict: Mapping[str, Any] | None = {},
        example_inputs: object = None,
        *,
        precision: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__(
            device=device,
            backend=backend,
            inputs=inputs,
            outputs=outputs,
            op_type_dict=op_type_dict,
            op_name_dict=op_name_dict,
            reduce_range=None,
            quant_format="default",
            excluded_precisions=excluded_precisions,
            quant_level=quant_level,
            accuracy_criterion=accuracy_criterion,
            tuning_criterion=tuning_criterion,
        )
        if precision is not None and precisions not in ("bf16", precision):
            raise checks.ArgumentError("precision is another name for precisions. Pass only one of them.")
        self.precisions = precisions if precision is None else precision
        self.model_name = model_name
        self.example_inputs = example_inputs

    @property
    def precision(self) -> list[str]:
        return self.precisions

    @precision.setter
    def precision(self, precisions: str | Sequence[str]) -> None:
        self.precisions = precisions
