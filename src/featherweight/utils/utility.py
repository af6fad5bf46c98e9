"""`utils.utility` of the 2.x API. Each name lives in a module of its job; importing this one loads no framework."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from featherweight.utils import logger
from featherweight.utils.files import CaptureOutputToFile, dump_data_to_local, fault_tolerant_file, load_data_from_pkl
from featherweight.utils.machine import CpuInfo, show_memory_info
from featherweight.utils.objects import LazyImport, equal_dicts, get_size, singleton
from featherweight.utils.settings import set_random_seed, set_resume_from, set_tensorboard, set_workspace
from featherweight.utils.state import GLOBAL_STATE, MODE
from featherweight.utils.tensors import (
    Dequantize,
    DequantizeWeight,
    combine_histogram,
    compute_sparsity,
    dequantize_weight,
    get_tensor_histogram,
)
from featherweight.utils.text import Statistics, get_all_fp32_data, str2array
from featherweight.utils.timing import dump_elapsed_time, time_limit
from featherweight.utils.versions import (
    version1_eq_version2,
    version1_gt_version2,
    version1_gte_version2,
    version1_lt_version2,
    version1_lte_version2,
)

if TYPE_CHECKING:
    from featherweight.conf.config import cfg_from_file
    from featherweight.utils.history import get_tuning_history, recover

__all__ = [
    "GLOBAL_STATE",
    "MODE",
    "CaptureOutputToFile",
    "CpuInfo",
    "Dequantize",
    "DequantizeWeight",
    "LazyImport",
    "Statistics",
    "cfg_from_file",
    "combine_histogram",
    "compute_sparsity",
    "dequantize_weight",
    "dump_data_to_local",
    "dump_elapsed_time",
    "equal_dicts",
    "fault_tolerant_file",
    "get_all_fp32_data",
    "get_size",
    "get_tensor_histogram",
    "get_tuning_history",
    "load_data_from_pkl",
    "logger",
    "recover",
    "set_random_seed",
    "set_resume_from",
    "set_tensorboard",
    "set_workspace",
    "show_memory_info",
    "singleton",
    "str2array",
    "time_limit",
    "version1_eq_version2",
    "version1_gt_version2",
    "version1_gte_version2",
    "version1_lt_version2",
    "version1_lte_version2",
]

# Imported on first use, since they may load a framework.
_HOMES = {"cfg_from_file": "conf.config", "get_tuning_history": "utils.history", "recover": "utils.history"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"featherweight.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
