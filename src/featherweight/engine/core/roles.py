"""The roles that a back end can fill."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from featherweight.engine.core.files import discard
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.signature import Arrays, Signature
from featherweight.engine.core.store import TensorStore


@dataclass(frozen=True)
class Artifact:
    """A written model."""

    path: Path
    side_files: tuple[Path, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path, *self.side_files

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def delete(self) -> None:
        for file in self.files:
            discard(file)


@dataclass(frozen=True)
class OptionalRewrite:
    name: str
    description: str
    removes_work: bool
    """If so, it needs no timing, which noise could only turn against it."""


class Format(Protocol):
    """A model that can be described, observed, rewritten and written. It never changes once made."""

    @property
    def signature(self) -> Signature: ...

    @property
    def graph(self) -> Graph: ...

    def optional_rewrites(self) -> Sequence[OptionalRewrite]:
        """Exact rewrites that may save time, in the order to try them."""

    def rewritten(self, rewrites: Sequence[Rewrite], store: TensorStore) -> Format:
        """The model after the rewrites: this very object if none of them found anything to change."""

    def stream(self, tensors: Sequence[str], batches: Iterable[Arrays]) -> Iterator[Arrays]:
        """Each batch, with the named tensors' values added to it.

        If the graph has bundles, a batch may hold inner tensors too, which are then taken as they are.
        """

    def write(self, plan: Plan, store: TensorStore, *, standalone: bool = True) -> Artifact:
        """Writes the model quantized as planned, to a scratch folder. Unless `standalone`, it may borrow weights."""


@runtime_checkable
class Branching(Protocol):
    """A `Format` whose layers may lie in branches and loops."""

    def reached_by(self, batches: Callable[[], Iterable[Arrays]]) -> Format:
        """The same model, in which those layers can be observed that some of the batches get to."""


class Session(Protocol):
    """One that also has `run_bare`, which leaves the outputs as the runtime gives them, is timed on that."""

    def run(self, inputs: Arrays) -> Arrays:
        """Every output by name, in the model's order. Safe to call from several threads."""


@dataclass(frozen=True)
class Kernel:
    """One node of the graph that a runtime really executes."""

    op: str
    names: tuple[str, ...]
    """Its own name and its tensors' names, which tie it to a layer."""
    integer: bool
    reads_weight: bool
    milliseconds: float


class Runtime(Protocol):
    """Failures to load or run raise `RuntimeFailure`."""

    def open(self, path: Path, threads: int = 1) -> Session: ...

    def kernels(self, path: Path, batches: Sequence[Arrays], threads: int = 1) -> list[Kernel]:
        """The optimized graph's nodes, each with its typical time on the batches."""
