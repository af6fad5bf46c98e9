"""A model, and the techniques that compress it while the user's loop trains it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from featherweight.config import (
    DistillationConfig,
    PostTrainingQuantConfig,
    QuantizationAwareTrainingConfig,
    Torch2ONNXConfig,
    WeightPruningConfig,
    checks,
)
from featherweight.config.checks import ArgumentError, Config
from featherweight.engine.backends.mindspore import is_cell
from featherweight.engine.core.errors import require_version
from featherweight.model import Model, is_module
from featherweight.quantization.log import Log
from featherweight.training.callbacks import CallBacks

STATE_VERSION = 1
_SETUP = "pruning", "distillation", "quantization"


@dataclass(frozen=True)
class Configs:
    quantization: QuantizationAwareTrainingConfig | None = None
    pruning: WeightPruningConfig | None = None
    distillation: DistillationConfig | None = None


_KINDS = {
    QuantizationAwareTrainingConfig: "quantization",
    WeightPruningConfig: "pruning",
    DistillationConfig: "distillation",
}


class CompressionManager:
    """`model` wraps the user's own module, which is trained and converted in place.

    For a MindSpore cell it is a quantized network that shares the cell's parameters.
    """

    def __init__(self, model: Any, confs: Any, **kwargs: object) -> None:
        if is_module(confs) or is_cell(confs) or (_are_configs(model) and not _are_configs(confs)):
            model, confs = confs, model
        if not is_module(model) and not is_cell(model):
            raise checks.expected("model", "a torch.nn.Module or a mindspore.nn.Cell", model)
        by_kind = configs_by_kind(confs) if is_module(model) else _for_cell(confs)
        for name in kwargs:
            Log().no_effect(name, "prepare_compression has no such option")
        self.conf = Configs(**by_kind)
        self.model: Any
        made: dict[str, Any]
        if is_cell(model):
            from featherweight.training.cells import CellTraining

            made = {"quantization": CellTraining(model, by_kind["quantization"])}
            self.model = made["quantization"].model
        else:
            self.model = Model(model)
            # Quantization goes on last, so that another config's error leaves the module without it.
            made = {kind: _technique(kind, self.model, by_kind[kind]) for kind in _SETUP if kind in by_kind}
        self.techniques: dict[str, Any] = {kind: made[kind] for kind in by_kind}
        self.callbacks = CallBacks(self.techniques.values())

    def save(self, root: str | os.PathLike[str] | None = None) -> None:
        """Saves the finished model into a folder, for `utils.pytorch.load` or `featherweight.mindspore.load`."""
        self.model.save(root)

    def export(self, save_path: str | os.PathLike[str], conf: Torch2ONNXConfig) -> None:
        """Writes the finished model as an ONNX file, or a cell as MindIR if the path ends in `.mindir`."""
        self.model.export(save_path, conf)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs beside the model's and the optimizer's state. Take it between two steps."""
        return {
            "version": STATE_VERSION,
            "follows_optimizer": self.callbacks.follows_optimizer,
            **{kind: technique.state_dict() for kind, technique in self.techniques.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if isinstance(state, Mapping):
            require_version("The checkpoint", state.get("version", STATE_VERSION), STATE_VERSION)
        if not isinstance(state, Mapping) or not {"version", "follows_optimizer"} <= state.keys():
            raise ArgumentError("Expected what CompressionManager.state_dict returned. A model's goes to the model.")
        saved = [kind for kind in _SETUP if kind in state]
        if set(saved) != set(self.techniques):
            raise ArgumentError(
                f"The checkpoint is of {' and '.join(saved)}, and this run of {' and '.join(self.techniques)}. "
                "Resume with the same configs."
            )
        for kind, technique in self.techniques.items():
            technique.load_state_dict(state[kind])
        self.callbacks.follows_optimizer = state["follows_optimizer"]


def prepare_compression(model: Any, confs: Any, **kwargs: object) -> CompressionManager:
    """`confs` is a config or a list of them. The two arguments may come in either order."""
    return CompressionManager(model, confs, **kwargs)


def _are_configs(value: object) -> bool:
    return isinstance(value, (Config, list, tuple, *_KINDS))


def configs_by_kind(confs: Any) -> dict[str, Any]:
    wanted = "a QuantizationAwareTrainingConfig, a WeightPruningConfig, a DistillationConfig or a list of them"
    by_kind = {}
    for conf in confs if isinstance(confs, list | tuple) and confs else [confs]:
        if isinstance(conf, PostTrainingQuantConfig):
            raise ArgumentError(f"Expected confs to be {wanted}. A PostTrainingQuantConfig goes to quantization.fit.")
        if (kind := next((name for cls, name in _KINDS.items() if isinstance(conf, cls)), None)) is None:
            raise checks.expected("confs", wanted, conf)
        if kind in by_kind:
            raise ArgumentError(f"Expected confs to have one config of each kind, found two for {kind}. Merge them.")
        conf.recheck()
        by_kind[kind] = conf
    return by_kind


def _for_cell(confs: Any) -> dict[str, Any]:
    from featherweight.mindspore import SimulatedQuantizationAwareTraining

    conf = confs[0] if isinstance(confs, list | tuple) and len(confs) == 1 else confs
    if isinstance(conf, SimulatedQuantizationAwareTraining):
        return {"quantization": conf}
    if not isinstance(conf, QuantizationAwareTrainingConfig):
        raise ArgumentError(
            "A MindSpore cell can only be trained for quantization. Expected one QuantizationAwareTrainingConfig or "
            f"SimulatedQuantizationAwareTraining, found {confs!r:.80}."
        )
    return configs_by_kind(conf)


def _technique(kind: str, model: Any, conf: Any) -> Any:
    """Imported here, since they load torch."""
    from featherweight.training.distilling import DistillationCallbacks
    from featherweight.training.pruning import PruningCallbacks
    from featherweight.training.quantizing import AwareTraining

    if kind == "pruning":
        return PruningCallbacks(model.unwrapped, conf, wrapper=model.model)
    return {"distillation": DistillationCallbacks, "quantization": AwareTraining}[kind](model.unwrapped, conf)
