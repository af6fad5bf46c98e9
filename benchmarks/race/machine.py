"""The CPU and the versions that a race runs on."""

from __future__ import annotations

import functools
import os
import platform
from importlib import metadata

import cpuinfo

PACKAGES = ("onnxruntime", "onnx", "nncf", "openvino", "numpy")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


@functools.cache
def _info() -> dict:
    return cpuinfo.get_cpu_info()


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def has_vnni() -> bool:
    return any("vnni" in flag for flag in _info().get("flags", ()))


def saturates() -> bool:
    """Whether 8-bit weights overflow this CPU's integer kernel, so that an expert would use 7."""
    return is_x86() and not has_vnni()


def cpu() -> str:
    name = _info().get("brand_raw", platform.machine())
    if not is_x86():
        return name
    # Virtual machines often give the same name to every generation.
    return f"{name} (family {_info().get('family')}, {'with' if has_vnni() else 'without'} VNNI)"


def describe() -> str:
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    return f"{cpu()}, {cores()} cores; Python {platform.python_version()}, {versions}"
