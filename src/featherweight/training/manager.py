"""A model, and the techniques that compress it while the user's loop trains it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from featherweight.config import PostTrainingQuantConfig, QuantizationAwareTrainingConfig, Torch2ONNXConfig, checks
from featherweight.config.checks import ArgumentError, Config
from featherweight.model import Model, is_module
from featherweight.quantization.log import Log
from featherweight.training.callbacks import CallBacks

STATE_VERSION = 1


@dataclass(frozen=True)
class Configs:
    quantization: QuantizationAwareTrainingConfig | None = None
    pruning: None = None
    distillation: None = None


class CompressionManager:
    """`model` wraps the user's own module, which is trained and converted in place."""

    def __init__(self, model: Any, confs: Any, **kwargs: object) -> None:
        if is_module(confs) or (_are_configs(model) and not _are_configs(confs)):
            model, confs = confs, model
        if not is_module(model):
            raise checks.expected("model", "a torch.nn.Module", model)
        self.conf = _configs(confs)
        for name in kwargs:
            Log().no_effect(name, "prepare_compression has no such option")
        from featherweight.training.quantizing import AwareTraining

        assert self.conf.quantization
        self.model: Any = Model(model)
        self.quantizing = AwareTraining(self.model.unwrapped, self.conf.quantization)
        self.callbacks = CallBacks([self.quantizing])

    def save(self, root: str | os.PathLike[str] | None = None) -> None:
        """Saves the finished model into a folder, for `utils.pytorch.load`."""
        self.model.save(root)

    def export(self, save_path: str | os.PathLike[str], conf: Torch2ONNXConfig) -> None:
        """Writes the finished model as an ONNX file."""
        self.model.export(save_path, conf)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs beside the model's and the optimizer's state. Take it between two steps."""
        return {
            "version": STATE_VERSION,
            "follows_optimizer": self.callbacks.follows_optimizer,
            "quantization": self.quantizing.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not {"version", "follows_optimizer"} <= state.keys():
            raise ArgumentError("Expected what CompressionManager.state_dict returned. A model's goes to the model.")
        if state["version"] != STATE_VERSION:
            raise ArgumentError(
                f"The checkpoint has version {state['version']}; this release reads {STATE_VERSION}. "
                "Upgrade featherweight."
            )
        self.quantizing.load_state_dict(state["quantization"])
        self.callbacks.follows_optimizer = state["follows_optimizer"]


def prepare_compression(model: Any, confs: Any, **kwargs: object) -> CompressionManager:
    """`confs` is a config or a list of them. The two arguments may come in either order."""
    return CompressionManager(model, confs, **kwargs)


def _are_configs(value: object) -> bool:
    return isinstance(value, Config | list | tuple)


def _configs(confs: Any) -> Configs:
    listed = list(confs) if isinstance(confs, list | tuple) else [confs]
    for conf in listed:
        if isinstance(conf, PostTrainingQuantConfig):
            raise ArgumentError(
                "Expected confs to be a QuantizationAwareTrainingConfig, found a PostTrainingQuantConfig. "
                "That one goes to quantization.fit."
            )
        if not isinstance(conf, QuantizationAwareTrainingConfig):
            raise checks.expected("confs", "a QuantizationAwareTrainingConfig, or a list of configs", conf)
        conf.recheck()
    if len(listed) != 1:
        raise ArgumentError(f"Expected one QuantizationAwareTrainingConfig in confs, found {len(listed)}.")
    return Configs(listed[0])
