"""MXNet's capabilities."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import Any

from featherweight.adaptor.query import QueryBackendCapability, read_capabilities
from featherweight.engine.backends.mxnet.library import mx

_SHIPPED = Path(__file__).with_name("mxnet.yaml")
_WITH_KERNELS = "int8", "uint8", "fp32"


class _ByPrecision(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        """The API's document puts the version above the precisions, and its scripts do not."""
        if key != mx.__version__:
            raise KeyError(key)
        return self


class MXNetQuery(QueryBackendCapability):
    def __init__(self, local_config_file: str | os.PathLike[str] | None = None) -> None:
        self.cfg = Path(_SHIPPED if local_config_file is None else local_config_file)
        self.cur_config = read_capabilities(self.cfg, self.get_version())

    def get_version(self) -> str:
        return mx.__version__

    def get_precisions(self) -> list[str]:
        return [name for name in self.cur_config["precisions"]["names"] if name != "fp32"]

    def get_op_types(self) -> dict[str, list[str]]:
        return _ByPrecision(copy.deepcopy(self.cur_config["ops"]))

    def get_fuse_patterns(self) -> dict[str, list[str]]:
        return copy.deepcopy(self.cur_config["patterns"])

    def get_quantization_capability(self) -> dict[str, Any]:
        return copy.deepcopy(self.cur_config["capabilities"])

    def get_mixed_precision_combination(self) -> list[str]:
        precisions = self.cur_config["precisions"]
        names = precisions.get("valid_mixed_precisions") or precisions["names"]
        return [name for name in dict.fromkeys([*names, "fp32"]) if name in _WITH_KERNELS]
