"""The processor, and this process's memory."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

from featherweight.config import checks
from featherweight.config.checks import Setting
from featherweight.engine.core.target import processor
from featherweight.utils.objects import singleton

_CPUS = Path("/sys/devices/system/cpu")


@singleton
class CpuInfo:
    """The whole machine's processor. `cores` counts physical ones; it and `sockets` can be assigned."""

    cores = Setting(checks.whole(1))
    sockets = Setting(checks.whole(1))

    def __init__(self) -> None:
        self.cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
        self.sockets = len({_place(cpu)[0] for cpu in range(os.cpu_count() or 1)})

    @property
    def bf16(self) -> bool:
        return "bf16" in processor()[1]

    @property
    def vnni(self) -> bool:
        return "vnni" in processor()[1]

    @property
    def cores_per_socket(self) -> int:
        return self.cores // self.sockets


def usable_cpus() -> list[int]:
    """The CPUs that this process may run on, by socket: one of each physical core, and then their other threads."""
    process = psutil.Process()
    cpus = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(os.cpu_count() or 1)
    places = {cpu: _place(cpu) for cpu in sorted(cpus)}

    def order(cpu: int) -> tuple[int, tuple[int, int]]:
        return sum(other < cpu and place == places[cpu] for other, place in places.items()), places[cpu]

    return sorted(places, key=order)


def physical_cores(cpus: list[int]) -> int:
    return min(len(set(map(_place, cpus))), psutil.cpu_count(logical=False) or len(cpus))


def _place(cpu: int) -> tuple[int, int]:
    """Its socket and its core. Only Linux tells."""
    try:
        socket, core = (int((_CPUS / f"cpu{cpu}/topology/{x}_id").read_text()) for x in ("physical_package", "core"))
    except (OSError, ValueError):
        return 0, cpu
    return socket, core


def show_memory_info(hint: str) -> None:
    """Prints the memory that this process alone uses (its USS)."""
    print(f"{hint} memory used: {psutil.Process().memory_full_info().uss / 2**20:.2f} MB")
