"""What a trainer's callback does, whichever the trainer: it keeps a manager for each run, and gives the result."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch

from featherweight.config import Torch2ONNXConfig
from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.modes import modes_kept
from featherweight.engine.backends.torch.ranks.writing import write_once
from featherweight.engine.backends.torch.shrinking.hugging_face import without_training_setup
from featherweight.engine.backends.torch.shrinking.rounds import shrunk
from featherweight.engine.backends.torch.simulating.simulation import Simulation
from featherweight.engine.backends.torch.walking.attachment import clone, controller_of
from featherweight.engine.core.errors import OrderError, require_version
from featherweight.model.torch_model import PyTorchModel
from featherweight.training.manager import CompressionManager, configs_by_kind
from featherweight.training.trainers.settings import require_same, settings_of

STATE_VERSION = 1
# The first with LayerNormalization, which is slow when spelled out.
_OPSET = 17


class Compression:
    """The trainer's model stays in float, so that its own checkpoints, evaluation and saving go on working."""

    def __init__(self, confs: Any) -> None:
        self.configs = configs_by_kind(confs)
        self._settings = settings_of(self.configs)
        self._manager: CompressionManager | None = None

    @property
    def manager(self) -> CompressionManager:
        """Of the latest run."""
        if self._manager is None:
            raise OrderError(
                "This callback has not trained a model in this process. Train first, or call its load with a "
                "checkpoint, as is needed after training in spawned processes."
            )
        return self._manager

    @property
    def is_settled(self) -> bool:
        """Whether pruning has reached its end and quantization has begun, so that a score is one of the result."""
        pruning, quantization = map(self.manager.techniques.get, ("pruning", "quantization"))
        if pruning and any(pruner.next for pruner in pruning.pruners):
            return False
        return not quantization or quantization.simulation.schedule.quantizes(quantization.simulation.step)

    def result(self, example_inputs: Any = None, *, shrink: bool = True) -> PyTorchModel:
        """A finished copy of the model as it is now, on the CPU: in int8, and without its pruned channels and heads."""
        pruning = self.manager.techniques.get("pruning")
        patterns = [x.pruner.policy.pattern for x in pruning.pruners] if pruning else []
        shrinks = shrink and any(x.heads or x.is_channels for x in patterns)
        example = Call.of(self._example(example_inputs)).map(torch.Tensor.cpu) if shrinks else None
        module = clone(self.manager.model.unwrapped).cpu().eval()
        simulation = controller_of(module)
        if simulation:
            simulation.detach()
        without_training_setup(module)
        if isinstance(simulation, Simulation):
            simulation.convert()
        return PyTorchModel(module if example is None else shrunk(module, example))

    def save(self, root: str | os.PathLike[str], example_inputs: Any = None) -> None:
        """Saves `result()` into a folder, for `utils.pytorch.load`."""
        write_once(self.manager.model.unwrapped, Path(root), lambda: self.result(example_inputs).save(root))

    def export(self, path: str | os.PathLike[str], example_inputs: Any = None, **options: Any) -> None:
        """Writes `result()` as an ONNX file. The options are those of `Torch2ONNXConfig`."""
        module = self.manager.model.unwrapped
        if isinstance(example_inputs, Torch2ONNXConfig):
            conf = example_inputs
        else:
            example = self._example(example_inputs)
            defaults: dict[str, Any] = {
                "dtype": "int8" if "quantization" in self.configs else "fp32",
                "opset_version": _OPSET,
                "dynamic_axes": None if "input_names" in options else _free_axes(example),
            }
            conf = Torch2ONNXConfig(example_inputs=example, **(defaults | options))
        write_once(module, Path(path), lambda: self.result(conf.example_inputs).export(path, conf))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A module may hold its callback, and copies of it need no teacher or trainer of their own."""
        return self

    def _prepare(self, module: torch.nn.Module, state: Mapping[str, Any] | None) -> None:
        """Begins a run, from that state if there is one."""
        for technique in self._manager.techniques.values() if self._manager else ():
            technique.detach()
        self._manager = None
        manager = CompressionManager(module, list(self.configs.values()))
        if quantization := manager.techniques.get("quantization"):
            quantization.converts = False
        if state:
            manager.load_state_dict(state["manager"])
        self._manager = manager
        manager.callbacks.on_train_begin()

    def _adopt(self, module: torch.nn.Module, state: Mapping[str, Any]) -> None:
        """Takes over a run that is not to go on, and so needs no teacher."""
        unused = {"distillation"} - self.configs.keys()
        with modes_kept(module):  # in train mode, the user's next pass would move the ranges
            self._prepare(module, {"manager": {key: x for key, x in state["manager"].items() if key not in unused}})
        self.manager.callbacks.on_train_end()

    def _move_teacher(self, device: torch.device) -> None:
        """Trainers move only their own model. A teacher that the user has put on an accelerator stays there."""
        teacher = getattr(self.configs.get("distillation"), "teacher_model", None)
        if (
            isinstance(teacher, torch.nn.Module)
            and device.type != "cpu"
            and all(x.is_cpu for x in teacher.parameters())
        ):
            teacher.to(device)

    def _state(self) -> dict[str, Any]:
        return {"version": STATE_VERSION, "settings": self._settings, "manager": self.manager.state_dict()}

    def _checked(self, state: Mapping[str, Any] | None, source: str) -> Mapping[str, Any]:
        if state is None:
            raise ArgumentError(
                f"{source} has no compression state: it was saved without this callback, or with weights only. "
                "To compress that model, load only its weights and begin a new run."
            )
        require_version(f"The compression state of {source[0].lower()}{source[1:]}", state["version"], STATE_VERSION)
        require_same(state["settings"], self._settings, source)
        return state

    def _example(self, given: Any) -> Any:
        pruning_example = getattr(self.configs.get("pruning"), "example_inputs", None)
        for example in (given, self._own_example(), pruning_example):
            if example is not None:
                return example
        raise ArgumentError(
            "Shrinking and export run the model's forward, and no training step has called it. Pass example_inputs: "
            "a tensor, a tuple of the arguments of forward, or a dict of them."
        )

    def _own_example(self) -> Any:
        raise NotImplementedError


def _free_axes(example: Any) -> dict[str, dict[int, str]] | None:
    """For token inputs, the length too. None leaves the choice to the export, which frees the batch."""
    if not isinstance(example, Mapping) or "input_ids" not in example:
        return None
    axes = {}
    for name, x in example.items():
        if isinstance(x, torch.Tensor) and x.dim():
            is_text = x.dim() == 2 and ("mask" in name or not x.is_floating_point())
            length = "decoder_tokens" if name.startswith("decoder_") else "tokens"
            axes[name] = {0: "batch", 1: length} if is_text else {0: "batch"}
    return axes
