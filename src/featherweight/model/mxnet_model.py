"""The wrapper of an MXNet model."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.mxnet.checkpoints import read_checkpoint, write_checkpoint
from featherweight.engine.backends.mxnet.native import as_triple, checked, network_of, of_same_kind
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.backends.mxnet.recovery import q_config_holding
from featherweight.model.base import BaseModel


class MXNetModel(BaseModel):
    def __init__(self, root: object) -> None:
        """`root` is a Gluon block, a (symbol, args, auxs) triple, or either file of a checkpoint."""
        self.model = root
        self.calib_cache: dict[str, Any] = {}
        """The ranges that the last quantization of this model found, by tensor."""

    @property
    def model(self) -> Any:
        """The block or the triple."""
        return self._model

    @model.setter
    def model(self, root: object) -> None:
        if isinstance(root, str | os.PathLike):
            root = as_triple(read_checkpoint(Path(root)))
        self._model = checked(root.model if isinstance(root, MXNetModel) else root)

    def framework(self) -> str:
        return "mxnet"

    def network(self, inputs: int | None = None) -> Network:
        """A copy of the model as it is now. `inputs` says how many of a block's optional ones are used."""
        return network_of(self._model, inputs)

    def of_network(self, network: Network) -> MXNetModel:
        """Another model of this kind: a block for a block, a triple for a triple."""
        return MXNetModel(of_same_kind(network, self._model))

    def restored(self, path: Path) -> MXNetModel:
        """The model that a trial wrote."""
        return self.of_network(Network.read(path))

    def q_config_for(self, path: Path, recipe: dict[str, Any]) -> dict[str, Any]:
        trial = Network.read(path)
        return recipe | q_config_holding(trial, self.network(len(trial.inputs)))

    def save(self, root: str | os.PathLike[str]) -> None:
        """Writes `root-symbol.json` and `root-0000.params`, which MXNet loads without featherweight."""
        prefix = Path(root)
        if os.fspath(root).endswith(("/", os.sep)) or prefix.name in ("", ".."):
            raise ArgumentError(f"Expected a prefix for two files, found the folder {root}. Try {prefix / 'model'}.")
        write_checkpoint(self.network(), prefix.with_name(prefix.name.removesuffix("-symbol.json")))
