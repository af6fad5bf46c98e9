"""The wrapper of a PyTorch module."""

from __future__ import annotations

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from featherweight.config import Torch2ONNXConfig, checks, options
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.exporting.export import export_onnx
from featherweight.engine.backends.torch.halved import halved_of
from featherweight.engine.backends.torch.integers.converted import converted_of
from featherweight.engine.backends.torch.ranks.sharding import require_whole
from featherweight.engine.backends.torch.ranks.writing import write_once
from featherweight.engine.backends.torch.saving import TENSORS, read_state, restored, save_module
from featherweight.engine.backends.torch.simulating.simulation import Simulation
from featherweight.engine.backends.torch.walking.attachment import check_module, controller_of, unwrapped
from featherweight.engine.core.errors import OrderError
from featherweight.engine.core.extras import require
from featherweight.model import weights
from featherweight.model.base import BaseModel

_logger = logging.getLogger("featherweight")


class PyTorchModel(nn.Module, BaseModel):
    """Stands in for the module: it has the same children, parameters, attributes and state-dict keys."""

    def __init__(self, root: object) -> None:
        super().__init__()
        self.model = root

    @property
    def model(self) -> Any:
        return vars(self)["_native"]

    @model.setter
    def model(self, root: object) -> None:
        module = root.model if isinstance(root, PyTorchModel) else check_module(root)
        shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        self.__dict__.update({name: vars(module)[name] for name in shared}, _native=module, report=None)

    @property
    def unwrapped(self) -> Any:
        """The module without any DistributedDataParallel or `torch.compile` around it."""
        return unwrapped(self.model)

    @property
    def training(self) -> bool:
        return self.model.training

    @training.setter
    def training(self, mode: bool) -> None:
        if "_native" in vars(self):
            self.model.training = mode

    @property
    def q_config(self) -> dict[str, Any] | None:  # type: ignore[override]
        if halved := halved_of(self.unwrapped):
            return {"layers": dict(halved.layers)}
        if (converted := converted_of(self.unwrapped)) is None:
            return None
        return {"layers": {name: layer.mode for name, layer in converted.program.layers.items()}}

    def __setattr__(self, name: str, value: Any) -> None:
        # nn.Module would register the module as a child.
        (object if name == "model" else nn.Module).__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if "_native" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.model, name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    def train(self, mode: bool = True) -> PyTorchModel:
        self.model.train(mode)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> PyTorchModel:
        self.model._apply(*args, **kwargs)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.model._load_from_state_dict(*args, **kwargs)

    def framework(self) -> str:
        return "pytorch"

    def restored(self, path: Path) -> PyTorchModel:
        return PyTorchModel(restored(self.unwrapped, read_state(path)))

    def get_all_weight_names(self) -> list[str]:
        return [name for name, _ in self.model.named_parameters()]

    def get_weight(self, tensor_name: str) -> torch.Tensor:
        return weights.find(self.model, tensor_name)

    def update_weights(self, tensor_name: str, new_tensor: Any) -> None:
        weights.update(self.model, tensor_name, new_tensor)

    def report_sparsity(self) -> tuple[Any, float]:
        """A pandas DataFrame with a row for each 2-D or 4-D weight and one for the total, and the total in percent."""
        return weights.sparsity(self.model)

    def save(self, root: str | os.PathLike[str] | None = None) -> None:
        """Writes `best_model.safetensors` and `best_model.json` into the folder, by default the workspace."""
        self._require_finished("saved", "For a checkpoint to resume from, save its state_dict().")
        folder = Path(options.workspace if root is None else root).expanduser()
        if folder.exists() and not folder.is_dir():
            raise checks.ArgumentError(f"Expected a folder to save into, found the file {folder}.")
        require_whole(self.model, "Saving")
        write_once(self.unwrapped, folder, partial(save_module, self.unwrapped, folder / TENSORS))

    def export(self, save_path: str | os.PathLike[str], conf: Torch2ONNXConfig) -> None:
        """Writes an ONNX file, atomically, after running it on `conf.example_inputs`."""
        require("Export to ONNX", ["onnxscript"], "torch")
        checks.instance_of(Torch2ONNXConfig)("conf", conf).recheck()
        if conf.dtype == "int8":
            self._require_finished("exported as int8", "For the float model, pass dtype='fp32'.")
            if not (converted := converted_of(self.unwrapped)):
                raise OrderError(
                    "The model is in float, so it cannot be exported as int8. Call quantization.fit or "
                    "prepare_compression first, or pass dtype='fp32'."
                )
            if any(layer.scheme.normal_float for layer in converted.program.layers.values()):
                raise checks.ArgumentError(
                    "NF4 weights are not integers, so export cannot write them. "
                    "For a language model in ONNX, use featherweight.compress(folder, text, weights='nf4')."
                )
        if conf.example_inputs is None:
            raise checks.ArgumentError("Export runs the model, so it needs Torch2ONNXConfig(example_inputs=...).")
        for name in conf.kwargs:
            _logger.warning("%s has no effect: export has no such option.", name)
        if conf.quant_format != "QDQ" and conf.dtype == "int8":
            _logger.warning("quant_format has no effect: Q/DQ pairs are written, which load as the same kernels.")
        require_whole(self.model, "Export")
        write = partial(
            export_onnx,
            self.unwrapped,
            Call.of(conf.example_inputs),
            path := Path(save_path).expanduser(),
            integers=conf.dtype == "int8",
            opset=conf.opset_version,
            input_names=conf.input_names,
            output_names=conf.output_names,
            dynamic_axes=conf.dynamic_axes,
        )
        write_once(self.unwrapped, path, write)

    def _require_finished(self, action: str, alternative: str) -> None:
        if isinstance(controller_of(self.unwrapped), Simulation):
            raise OrderError(
                f"The model has no integer weights yet, so it cannot be {action}. "
                f"Call compression_manager.callbacks.on_train_end() first. {alternative}"
            )
