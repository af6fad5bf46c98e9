"""A workload's files, and its place in the work folder."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.race.cache import digest, key
from benchmarks.race.traits import Traits, read_traits

FILES = ("model.onnx", "calib.npz", "tune.npz", "test.npz")


@dataclass(frozen=True)
class Workload:
    folder: Path
    work: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @cached_property
    def traits(self) -> Traits:
        return read_traits(self.model)

    def split(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def sample(self, split: str, rows: int) -> Path:
        """A file of random rows, so that no peer's peak memory includes a whole split."""
        path = self.work / "samples" / f"{split}-{key(digest(self.split(split)), rows)}.npz"
        if not path.exists():
            data = dict(np.load(self.split(split)))
            chosen = np.random.default_rng(0).permutation(len(next(iter(data.values()))))[:rows]
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial.npz")
            np.savez(partial, **{name: array[chosen] for name, array in data.items()})
            partial.replace(path)
        return path


def missing_files(folder: Path) -> list[str]:
    return [name for name in FILES if not (folder / name).is_file()]
