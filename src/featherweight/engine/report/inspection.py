"""What `inspect` finds, as data and as tables. Its JSON is `Inspection`, field for field."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console

from featherweight.engine.report import formatting as fmt
from featherweight.engine.report import summary, tables
from featherweight.engine.report.schema import Environment

INSPECTION_VERSION = 1

_FEW = 8
_MODES = {"static": "static", "dynamic": "dynamic", "weight_only": "weight-only"}


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None
    timed_shape: tuple[int, ...]
    """In the first batch that was timed."""


@dataclass(frozen=True)
class KernelGroup:
    op: str
    integer: bool
    count: int
    time_share: float


@dataclass(frozen=True)
class StorageGroup:
    op: str
    """The operator that reads these constants."""
    dtype: str
    count: int
    bytes: int


@dataclass(frozen=True)
class LayerFacts:
    name: str
    op: str
    parameters: int | None
    """None if it is already quantized."""
    time_share: float
    modes: tuple[str, ...]
    """What it can become, of "static", "dynamic" and "weight_only"."""
    restriction: str | None
    """Why it cannot be given an integer kernel."""
    source_names: tuple[str, ...] = ()
    """Its node's and its weights' names in the file, which --keep-float matches too."""


@dataclass(frozen=True)
class Inspection:
    model: str
    environment: Environment
    inputs: list[Port]
    outputs: list[Port]
    synthetic_inputs: bool
    latency_ms: float
    p95_ms: float
    bytes: int
    integer_kernels: int
    float_kernels: int
    """Float kernels that read a weight."""
    kernels: list[KernelGroup]
    """Slowest first."""
    storage: list[StorageGroup]
    """Largest first."""
    layers: list[LayerFacts]
    rewrites: dict[str, str]
    """The exact rewrites that find something to change, each with its description."""
    version: int = INSPECTION_VERSION


def print_inspection(found: Inspection, console: Console, *, everything: bool = False) -> None:
    """Unless `everything`, each table stops after its heaviest rows."""
    most = None if everything else _FEW
    tables.print_title(console, found.model)
    tables.print_facts(console, _facts(found))
    tables.print_table(console, ("Where the time goes", "Kernels", "Time"), _kernel_rows(found, most))
    tables.print_table(console, ("Where the bytes go", "Tensors", "Size", "Share"), _storage_rows(found, most))
    layers = found.layers if everything else _heaviest(found.layers)
    title = "Layers" if len(layers) == len(found.layers) else "Heaviest layers"
    tables.print_table(console, (title, "Type", "Weights", "Time", "Can become"), map(_layer_row, layers), words=(1, 4))
    tables.print_facts(console, _prospects(found, len(layers)))


def _facts(found: Inspection) -> Iterator[tuple[str, str]]:
    for label, ports in (("Inputs", found.inputs), ("Outputs", found.outputs)):
        yield from tables.under(label, map(_port, ports))
    yield "Size", fmt.size(found.bytes)
    yield "Latency", f"{fmt.milliseconds(found.latency_ms)} (p95 {fmt.milliseconds(found.p95_ms)})"
    yield "Timed at", summary.timed_at(found.environment)
    if found.synthetic_inputs:
        yield "Note", "The inputs were made up. Pass --data to time the model on real ones."
    yield "Kernels", f"{found.integer_kernels:,} integer and {found.float_kernels:,} float, of those with weights"


def _port(port: Port) -> str:
    axes = "..." if port.shape is None else ", ".join(map(str, port.shape))
    timed = "" if port.shape == port.timed_shape else f", timed at {list(port.timed_shape)}"
    return f"{port.name}: {port.dtype}[{axes}]{timed}"


def _kernel_rows(found: Inspection, most: int | None) -> Iterator[tuple[str, ...]]:
    shown = found.kernels[:most]
    for group in shown:
        yield group.op + " (integer)" * group.integer, f"{group.count:,}", f"{group.time_share:.1%}"
    if rest := found.kernels[len(shown) :]:
        count, share = sum(group.count for group in rest), sum(group.time_share for group in rest)
        yield fmt.counted(len(rest), "other type"), f"{count:,}", f"{share:.1%}"


def _storage_rows(found: Inspection, most: int | None) -> Iterator[tuple[str, ...]]:
    shown = found.storage[:most]
    for group in shown:
        yield (
            f"{group.op}, {group.dtype}",
            f"{group.count:,}",
            fmt.size(group.bytes),
            f"{group.bytes / found.bytes:.1%}",
        )
    if (rest := found.bytes - sum(group.bytes for group in shown)) > 0:
        yield "the graph and the rest", "", fmt.size(rest), f"{rest / found.bytes:.1%}"


def _heaviest(layers: list[LayerFacts]) -> list[LayerFacts]:
    """The slowest, and then the largest: an embedding can be a third of the file and take no time."""
    slowest = sorted(layers, key=lambda layer: -layer.time_share)[:_FEW]
    largest = sorted((layer for layer in layers if layer.parameters), key=lambda layer: -(layer.parameters or 0))[:2]
    return list(dict.fromkeys(slowest + largest))


def _layer_row(layer: LayerFacts) -> tuple[str, ...]:
    weights = fmt.MISSING if layer.parameters is None else f"{layer.parameters:,}"
    return layer.name, layer.op, weights, f"{layer.time_share:.1%}", _modes(layer) or fmt.MISSING


def _modes(layer: LayerFacts) -> str:
    return ", ".join(_MODES[mode] for mode in layer.modes)


def _prospects(found: Inspection, listed: int) -> Iterator[tuple[str, str]]:
    kinds = Counter((layer.op, _modes(layer), layer.restriction) for layer in found.layers)
    lines = [
        f"{count:,} {op}: {modes or 'unchanged'}" + (f", since {restriction}" if restriction else "")
        for (op, modes, restriction), count in kinds.most_common()
    ]
    yield from tables.under("Can become", lines or ["no layer has constant float weights"])
    yield from tables.under("Rewrites", found.rewrites.values() or ["none finds anything to change"])
    if listed < len(found.layers):
        yield "More", f"--all lists the {len(found.layers):,} layers, under the names that --keep-float matches"
