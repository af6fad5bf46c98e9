"""A saved model and its plan, as files that are known by their content."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from featherweight.engine.core.files import file_hash
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.store import TensorStore

COPIES = "kept-"


@dataclass(frozen=True)
class Kept:
    """Each field gives the files' hashes, by their paths from the output folder. The main file comes first."""

    model: dict[str, str] = field(default_factory=dict)
    plan: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Path, model: Iterable[Path] = (), plan: Iterable[Path] = ()) -> Kept:
        return cls(*({x.relative_to(root).as_posix(): file_hash(x) for x in files} for files in (model, plan)))

    @property
    def names(self) -> list[str]:
        return [*self.model, *self.plan]

    def is_intact(self, root: Path) -> bool:
        return all(
            (root / name).resolve().is_relative_to(root.resolve())
            and (root / name).is_file()
            and file_hash(root / name) == digest
            for name, digest in (self.model | self.plan).items()
        )

    def artifact(self, root: Path, scratch: Path) -> Artifact:
        """A copy in the scratch folder."""
        files = copy_into(scratch / f"{COPIES}{uuid.uuid4().hex}", (root / name for name in self.model))
        return Artifact(files[0], tuple(files[1:]))

    def read_plan(self, root: Path, store: TensorStore) -> tuple[Plan, bool]:
        """Also says whether its arrays were kept, which are then in the store."""
        plan, *arrays = (root / name for name in self.plan)
        for file in arrays:
            store.absorb(file)
        return Plan.load(plan), bool(arrays)


def copy_into(folder: Path, files: Iterable[Path]) -> list[Path]:
    """Under their own names, by which they refer to each other."""
    folder.mkdir(parents=True, exist_ok=True)
    return [Path(shutil.copyfile(file, folder / file.name)) for file in files]
