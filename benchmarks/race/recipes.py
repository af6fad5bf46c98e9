"""The peers' recipes, as data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from benchmarks.race.results import ONNXRUNTIME, OPENVINO
from benchmarks.race.rules import MAX_DROP
from benchmarks.race.traits import Traits

CALIBRATION_ROWS = 64
VALIDATION_ROWS = 128
RANKING_ROWS = 16


@dataclass(frozen=True)
class Recipe:
    name: str
    label: str
    builder: str
    """`module:function` under `benchmarks.race.builders`."""
    settings: dict[str, Any] = field(default_factory=dict)
    runtimes: tuple[str, ...] = (ONNXRUNTIME,)
    time_cap: float | None = None


def recipes(traits: Traits, saturates: bool, control_seconds: float) -> list[Recipe]:
    """Every recipe that makes sense for such a graph."""
    return [*_static(traits, saturates), *_dynamic(traits), *_nncf(traits, control_seconds)]


def notes(control_seconds: float) -> list[str]:
    return [
        f"Peers calibrate on {CALIBRATION_ROWS} random rows of `calib`. Apart from its defaults, ORT static runs "
        "after `quant_pre_process`, with per-channel int8 weights and uint8 activations.",
        f"NNCF's accuracy control validates on {VALIDATION_ROWS} rows of `tune`, ranks layers on {RANKING_ROWS} "
        f"of them, and is stopped after {control_seconds:g} s.",
    ]


def both_ranges(name: str, label: str, builder: str, **settings: Any) -> list[Recipe]:
    return [
        Recipe(name, label, builder, settings),
        Recipe(f"{name}-reduced", f"{label}, `reduce_range`", builder, settings | {"reduce_range": True}),
    ]


def _static(traits: Traits, saturates: bool) -> list[Recipe]:
    found = [Recipe("static-defaults", "ORT static, defaults", "ort:static_defaults")]
    found += both_ranges("static", "ORT static, per channel", "ort:static")
    label, settings = "ORT static, percentile", dict[str, Any](percentile=True)
    if traits.transformer:
        found += both_ranges("matmul", "ORT static, `MatMul` only", "ort:static", ops=["MatMul"])
        label, settings = f"{label}, `MatMul` only", settings | {"ops": ["MatMul"]}
    # Percentiles are slow to collect, so they go on the one variant that suits this graph and this CPU.
    if saturates:
        label, settings = f"{label}, `reduce_range`", settings | {"reduce_range": True}
    return [*found, Recipe("percentile", label, "ort:static", settings)]


def _dynamic(traits: Traits) -> list[Recipe]:
    if not traits.transformer:
        return both_ranges("dynamic", "ORT dynamic", "ort:dynamic")
    shape = {"kind": "vit" if traits.convolutions else "bert", "heads": traits.heads, "hidden": traits.hidden}
    return [
        *both_ranges("dynamic", "ORT dynamic, per channel", "ort:dynamic", per_channel=True),
        *both_ranges("fused", "ORT transformer optimizer + dynamic", "ort:fused_dynamic", **shape),
    ]


def _nncf(traits: Traits, control_seconds: float) -> list[Recipe]:
    plain = {"transformer": traits.transformer}
    control = plain | {"max_drop": MAX_DROP, "ranking_rows": RANKING_ROWS}
    return [
        Recipe("nncf", "NNCF", "nncf:quantize", plain, runtimes=(ONNXRUNTIME, OPENVINO)),
        Recipe("nncf-control", "NNCF with accuracy control", "nncf:with_control", control, time_cap=control_seconds),
    ]
