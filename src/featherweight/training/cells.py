"""Quantization-aware training of a MindSpore cell, as a technique of the lifecycle."""

from __future__ import annotations

from typing import Any

from mindspore import nn

from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.mindspore.simulating.settings import Settings
from featherweight.engine.backends.mindspore.simulating.simulation import simulate
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.ranges import Schedule
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.tuning.space import Space
from featherweight.mindspore import SimulatedQuantizationAwareTraining
from featherweight.model.mindspore_model import MindSporeModel
from featherweight.quantization.log import Log
from featherweight.quantization.rules import Rules
from featherweight.quantization.settings import check_settings


class CellTraining:
    """`model` shares the cell's parameters, so an optimizer may be made from either. It counts its own steps."""

    ends_last = True

    def __init__(
        self, cell: nn.Cell, conf: QuantizationAwareTrainingConfig | SimulatedQuantizationAwareTraining
    ) -> None:
        self.conf, self.log = conf, Log()
        rules = None
        if isinstance(conf, SimulatedQuantizationAwareTraining):
            settings = conf.settings(self.log)
        else:
            check_settings(conf, self.log)
            rules = Rules(conf, self.log, for_modules=True)
            settings = _settings(conf, Space(("static", "weight_only"), rules.layer_rules))
        cell = cell.model if isinstance(cell, MindSporeModel) else cell
        self.model = MindSporeModel(simulate(cell, settings, self.log.warn, share_parameters=True))
        if rules:
            rules.log_unmatched()

    def on_train_begin(self) -> None:
        if not self.model.training:  # if it is, some cells may be in eval mode on purpose
            self.model.set_train(True)

    def on_train_end(self) -> None:
        self.model.convert()

    def state_dict(self) -> dict[str, Any]:
        """Empty, since ranges and counts are parameters, which the model's checkpoint has."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            raise ArgumentError("The checkpoint is of a PyTorch module, and this run of a MindSpore cell.")

    def __repr__(self) -> str:
        return "Quantization Aware Training Callbacks"


def _settings(conf: QuantizationAwareTrainingConfig, space: Space) -> Settings:
    if conf.range_method == "learned":
        raise ArgumentError("range_method='learned' is for PyTorch modules. For a cell, use 'moving_average'.")

    def choose(layer: Layer) -> LayerChoice:
        choice = space.choice(layer)
        if choice.weights.granularity == "group":
            raise ArgumentError(
                f"A cell's weights have a scale per channel or per tensor. Drop {layer.name}'s group_size."
            )
        return choice

    counts = conf.delay, conf.freeze_ranges_after, conf.freeze_batchnorm_after
    return Settings(choose, Schedule("moving_average", float(conf.range_momentum), *counts), weight_delay=conf.delay)
