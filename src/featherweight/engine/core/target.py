"""The kinds of CPU that a model can be written for."""

from __future__ import annotations

import functools
import platform
from dataclasses import dataclass, replace
from pathlib import Path

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.scheme import Scheme


@dataclass(frozen=True)
class Target:
    name: str
    signed_activations: bool
    """Arm's fastest static kernels multiply int8 by int8; on x86 only uint8 by int8 is fast."""
    limit_pairs: bool
    """Whether weights are kept from saturating the kernels of an x86 CPU without VNNI."""

    def limits_pairs(self, scheme: Scheme, reaches_kernel: bool) -> bool:
        """Narrower weights cannot saturate."""
        return self.limit_pairs and reaches_kernel and scheme.fits_integer_kernels and scheme.bits == 8


TARGETS = {
    target.name: target
    for target in (Target("x86-avx2", False, True), Target("x86-vnni", False, False), Target("arm", True, False))
}
_ALIASES = {"avx2": "x86-avx2", "x86": "x86-avx2", "vnni": "x86-vnni", "arm64": "arm", "aarch64": "arm"}


def resolve_target(name: str | None) -> Target:
    """Pairs stay limited unless the user names a CPU that does not need it and this one can verify the result."""
    host = host_target()
    if name is None:
        return replace(host, limit_pairs=True)
    key = name.lower().replace("_", "-")
    target = TARGETS.get(_ALIASES.get(key, key))
    if target is None:
        raise InputError(f"Unknown target {name!r}. Use one of: {', '.join(TARGETS)}.")
    return replace(target, limit_pairs=target.limit_pairs or host.limit_pairs)


def host_target() -> Target:
    if platform.machine().lower().startswith(("arm", "aarch")):
        return TARGETS["arm"]
    return TARGETS["x86-vnni" if "vnni" in processor()[1] else "x86-avx2"]


def cpu_name() -> str:
    return processor()[0] or platform.machine()


@functools.cache
def processor() -> tuple[str, str]:
    """Its name and its feature flags."""
    linux = Path("/proc/cpuinfo")
    if linux.exists():  # py-cpuinfo takes over a second
        fields = {
            key.strip(): text.strip() for key, _, text in (x.partition(":") for x in linux.read_text().split("\n"))
        }
        return fields.get("model name", ""), fields.get("flags", "")
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    return info.get("brand_raw", ""), " ".join(info.get("flags", []))
