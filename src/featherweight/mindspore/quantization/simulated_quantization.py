"""Simulated quantization-aware training (SimQAT)."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mindspore import QuantDtype, nn

from featherweight.engine.backends.mindspore.cloning import clone
from featherweight.engine.backends.mindspore.converting import convert
from featherweight.engine.backends.mindspore.saving import read_checkpoint, restore
from featherweight.engine.backends.mindspore.simulating.layers import LayerQuant
from featherweight.engine.backends.mindspore.simulating.settings import Settings
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of, simulate
from featherweight.engine.backends.mindspore.simulating.wrapper import QuantizeWrapperCell
from featherweight.engine.core.errors import InputError
from featherweight.mindspore.algorithm import CompAlgo
from featherweight.mindspore.checks import WrongType, require
from featherweight.mindspore.quantization.config import SimulatedQuantizationConfig
from featherweight.model.mindspore_model import cell_in
from featherweight.quantization.log import Log

__all__ = ["QuantizeWrapperCell", "SimulatedQuantizationAwareTraining"]


class SimulatedQuantizationAwareTraining(CompAlgo):
    """`config` may have `enable_fusion`, `freeze_bn`, `bn_fold` and `one_conv_fold`.

    It may also have `quant_delay`, `quant_dtype`, `per_channel`, `symmetric` and `narrow_range`, each as one value or
    as a pair for (activations, weights).
    """

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        if not isinstance(config, Mapping | None):
            raise WrongType(f"Expected config to be a dict, found {config!r:.80}.")
        self._config = SimulatedQuantizationConfig(config or {})

    def apply(self, network: nn.Cell) -> nn.Cell:
        """A copy of the network, with its weights, that rounds as int8 will. The network stays as it is."""
        network, log = cell_in(require("network", network, nn.Cell)), Log()
        return simulate(network, self.settings(log), log.warn, share_parameters=False)

    def convert(self, net_opt: nn.Cell, ckpt_path: str | os.PathLike[str] = "") -> nn.Cell:
        """A copy of what `apply` returned, with int8 weights and fixed ranges: its own, or those of a checkpoint."""
        require("net_opt", net_opt, nn.Cell)
        if not isinstance(ckpt_path, str | os.PathLike):
            raise WrongType(f"Expected ckpt_path to be a path, found {ckpt_path!r:.80}.")
        if not cells_of(net_opt, LayerQuant):
            raise InputError("Expected the network that apply returned, found a float one or one that is converted.")
        if ckpt_path:
            path, net_opt = Path(ckpt_path).expanduser(), clone(net_opt, share_parameters=False)
            restore(net_opt, read_checkpoint(path), path)
        return convert(net_opt, Log().warn)

    def settings(self, log: Log) -> Settings:
        """The config in the engine's terms."""
        config = self._config
        if config.bn_fold and not config.enable_fusion:
            log.no_effect("bn_fold", "only fused cells fold, and enable_fusion is False")
        if not config.one_conv_fold and not config.bn_fold:
            log.no_effect("one_conv_fold", "bn_fold is False")
        return config.settings()

    def set_act_quant_delay(self, act_quant_delay: int) -> None:
        self._config.act_quant_delay = act_quant_delay

    def set_weight_quant_delay(self, weight_quant_delay: int) -> None:
        self._config.weight_quant_delay = weight_quant_delay

    def set_act_quant_dtype(self, act_quant_dtype: QuantDtype) -> None:
        self._config.act_quant_dtype = act_quant_dtype

    def set_weight_quant_dtype(self, weight_quant_dtype: QuantDtype) -> None:
        self._config.weight_quant_dtype = weight_quant_dtype

    def set_act_per_channel(self, act_per_channel: bool) -> None:
        self._config.act_per_channel = act_per_channel

    def set_weight_per_channel(self, weight_per_channel: bool) -> None:
        self._config.weight_per_channel = weight_per_channel

    def set_act_symmetric(self, act_symmetric: bool) -> None:
        self._config.act_symmetric = act_symmetric

    def set_weight_symmetric(self, weight_symmetric: bool) -> None:
        self._config.weight_symmetric = weight_symmetric

    def set_act_narrow_range(self, act_narrow_range: bool) -> None:
        self._config.act_narrow_range = act_narrow_range

    def set_weight_narrow_range(self, weight_narrow_range: bool) -> None:
        self._config.weight_narrow_range = weight_narrow_range

    def set_enable_fusion(self, enable_fusion: bool) -> None:
        self._config.enable_fusion = enable_fusion

    def set_freeze_bn(self, freeze_bn: int) -> None:
        self._config.freeze_bn = freeze_bn

    def set_bn_fold(self, bn_fold: bool) -> None:
        self._config.bn_fold = bn_fold

    def set_one_conv_fold(self, one_conv_fold: bool) -> None:
        self._config.one_conv_fold = one_conv_fold
