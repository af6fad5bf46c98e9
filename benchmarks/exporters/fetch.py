"""Writes a model and three disjoint splits of its inputs."""

from __future__ import annotations

import importlib
import logging
from itertools import islice

import numpy as np

from benchmarks.exporters.catalog import MODELS
from benchmarks.exporters.models.sources import Sources
from benchmarks.race.workload import Workload, missing_files

log = logging.getLogger(__name__)


def fetch(workload: Workload, sources: Sources) -> None:
    if not missing_files(workload.folder):
        return
    workload.folder.mkdir(parents=True, exist_ok=True)
    model = MODELS[workload.name]
    module, function = model.maker.split(":")
    made = getattr(importlib.import_module(f"{__package__}.models.{module}"), function)(sources, workload.model)
    for split, count in zip(("calib", "tune", "test"), model.rows, strict=True):
        rows = list(islice(made, count))
        if len(rows) < count:
            raise SystemExit(f"{workload.name}: {sources.data} gave {len(rows)} of the {count} rows of {split}.")
        partial = workload.folder / "partial.npz"
        np.savez(partial, **{name: np.stack([row[name] for row in rows]) for name in rows[0]})
        partial.replace(workload.split(split))
    log.info("%s: fetched", workload.name)
