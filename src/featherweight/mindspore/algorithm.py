"""What Golden Stick's algorithms share."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, TypeVar

from mindspore import nn
from mindspore.train import Callback, RunContext

from featherweight.engine.backends.mindspore.simulating.network import QuantizedNetwork
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from featherweight.engine.core.errors import InputError
from featherweight.mindspore.checks import require
from featherweight.mindspore.files import export, inputs_in

Loss = TypeVar("Loss")


class CompAlgo(ABC):
    def __init__(self, config: dict[str, Any] | None = None) -> None:
        self._saves_mindir, self._mindir_path = False, Path("network")

    @abstractmethod
    def apply(self, network: nn.Cell) -> nn.Cell: ...

    def convert(self, net_opt: nn.Cell, ckpt_path: str | os.PathLike[str] = "") -> nn.Cell:
        return net_opt

    def callbacks(self, *args: Any, **kwargs: Any) -> list[Callback]:
        """For `Model.train`. Training needs none; after `set_save_mindir(True)` one writes the result."""
        return [_SaveMindIR(self, self._mindir_path)] if self._saves_mindir else []

    def loss(self, loss_fn: Loss) -> Loss:
        return loss_fn

    def set_save_mindir(self, save_mindir: bool) -> None:
        self._saves_mindir = require("save_mindir", save_mindir, bool)

    def set_save_mindir_path(self, save_mindir_path: str | os.PathLike[str]) -> None:
        if not isinstance(save_mindir_path, str | os.PathLike) or not os.fspath(save_mindir_path).strip():
            raise InputError(f"Expected save_mindir_path to be a file name, found {save_mindir_path!r}.")
        self._mindir_path = Path(save_mindir_path)


class _SaveMindIR(Callback):
    def __init__(self, algorithm: CompAlgo, path: Path) -> None:
        self._algorithm, self._path = algorithm, path

    def on_train_begin(self, run_context: RunContext) -> None:
        found = cells_of(run_context.original_args().network, QuantizedNetwork)
        if not found:
            raise InputError("The Model's network is not quantized. Give it what apply returned.")
        self._network = found[0]

    def on_train_end(self, run_context: RunContext) -> None:
        run = run_context.original_args()
        batch = run.get("train_dataset_element") or next(run.train_dataset.create_tuple_iterator(num_epochs=1))
        converted = self._algorithm.convert(self._network)
        export(converted, *inputs_in(batch, converted), file_name=self._path, file_format="MINDIR")
