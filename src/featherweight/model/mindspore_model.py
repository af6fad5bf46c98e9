"""The wrapper of a MindSpore cell."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

from mindspore import nn

from featherweight.config import Torch2ONNXConfig, checks, options
from featherweight.engine.backends.mindspore.cloning import forget_graphs
from featherweight.engine.backends.mindspore.converting import convert
from featherweight.engine.backends.mindspore.exporting.ends import Ends
from featherweight.engine.backends.mindspore.exporting.export import export_mindir, export_onnx
from featherweight.engine.backends.mindspore.saving import CHECKPOINT, layer_modes, save_converted
from featherweight.engine.backends.mindspore.simulating.layers import LayerQuant
from featherweight.engine.backends.mindspore.simulating.network import QuantizedNetwork
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from featherweight.engine.backends.mindspore.whole import HANDLER, Handling
from featherweight.engine.core.errors import OrderError
from featherweight.model.base import BaseModel

_logger = logging.getLogger("featherweight")


@BaseModel.register  # a cell's metaclass rules out inheriting
class MindSporeModel(Handling):
    """Stands in for the cell: it is one too, with the same attributes and parameter names."""

    report = None

    def __init__(self, root: nn.Cell) -> None:
        super().__init__(cell_in(root))

    @property
    def model(self) -> Any:
        return self._handler

    @property
    def q_config(self) -> dict[str, Any] | None:
        return {"layers": modes} if (modes := layer_modes(self.model)) else None

    @property
    def is_in_training(self) -> bool:
        return bool(cells_of(self.model, LayerQuant))

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        return self._handler(*args, **kwargs)

    def framework(self) -> str:
        return "mindspore"

    def convert(self) -> None:
        """From now on it wraps a converted copy of the network that was trained."""
        self.insert_child_to_cell(HANDLER, convert(self.model, _logger.warning))
        self.set_train(False)
        forget_graphs(self)

    def save(self, root: str | os.PathLike[str] | None = None) -> None:
        """Writes `best_model.ckpt` into the folder, by default the workspace, for `featherweight.mindspore.load`."""
        self._require_integers("saved", "For a checkpoint of training, or in float, use mindspore.save_checkpoint.")
        if not isinstance(self.model, QuantizedNetwork):
            raise checks.ArgumentError("Only part of this cell is quantized. Save that part.")
        folder = Path(options.workspace if root is None else root).expanduser()
        if folder.exists() and not folder.is_dir():
            raise checks.ArgumentError(f"Expected a folder to save into, found the file {folder}.")
        save_converted(self.model, folder / CHECKPOINT)

    def export(self, save_path: str | os.PathLike[str], conf: Torch2ONNXConfig) -> None:
        """Writes ONNX, or MindIR if the path ends in `.mindir`, atomically, after running `conf.example_inputs`."""
        checks.instance_of(Torch2ONNXConfig)("conf", conf).recheck()
        path, is_int8 = Path(save_path).expanduser(), conf.dtype == "int8"
        if is_int8:
            self._require_integers("exported as int8", "For the float model, pass dtype='fp32'.")
        # The cell that it was made from has the trained weights, and no quantizer.
        network = self.model._handler if self.is_in_training and isinstance(self.model, Handling) else self.model
        for name in conf.kwargs:
            _logger.warning("%s has no effect: export has no such option.", name)
        if path.suffix.lower() == ".mindir":
            if conf.input_names or conf.output_names or conf.dynamic_axes or (self.q_config and not is_int8):
                _logger.warning("Names, dynamic_axes and dtype have no effect: MindIR holds the network as it is.")
            export_mindir(network, conf.example_inputs, path)
            return
        if conf.quant_format != "QDQ" and is_int8:
            _logger.warning("quant_format has no effect: Q/DQ pairs are written, which load as the same kernels.")
        ends = Ends(conf.input_names, conf.output_names, conf.dynamic_axes)
        export_onnx(
            network, conf.example_inputs, path, ends, _logger.warning, integers=is_int8, opset=conf.opset_version
        )

    def _require_integers(self, action: str, alternative: str) -> None:
        if not self.q_config:
            first = "compression_manager.callbacks.on_train_end()" if self.is_in_training else "prepare_compression"
            raise OrderError(
                f"The model has no integer weights, so it cannot be {action}. Call {first} first. {alternative}"
            )


def cell_in(model: nn.Cell) -> nn.Cell:
    return model.model if isinstance(model, MindSporeModel) else model
