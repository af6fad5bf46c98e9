"""Keeps the very files that each trial was scored on, so that any can be had again without data or a search.

Replaying a plan would need the model's inputs, and rewrites that never change between releases. Files need neither.
They are cut where their content says, so the weights that trials share are stored once, whatever the format.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from safetensors import SafetensorError

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.pieces import pieces_of
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.store import TensorStore

Files = Mapping[str, Sequence[str]]
"""By name, the main file first: the keys of its pieces."""


def keep(artifact: Artifact, store: TensorStore) -> Files:
    return {file.name: [store.put({"bytes": piece}) for piece in pieces_of(file)] for file in artifact.files}


def rebuild(files: Files, store: TensorStore, folder: Path) -> Artifact:
    """Into a new folder, and under their own names, by which they refer to each other."""
    folder.mkdir()
    paths = [folder / Path(name).name for name in files]
    try:
        for path, keys in zip(paths, files.values(), strict=True):
            with path.open("wb") as file:
                file.writelines(store.get(key)["bytes"].data for key in keys)
    except (FileNotFoundError, SafetensorError) as error:
        raise InputError(
            f"A trial's weights are missing from {store.folder}, or damaged: {error}. Copy the whole workspace."
        ) from error
    return Artifact(paths[0], tuple(paths[1:]))
