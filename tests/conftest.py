import os
from dataclasses import replace

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from featherweight.config import options
from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import resolve_target
from featherweight.engine.methods.calibration import Batches
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.space import Space


class Lab:
    """Applies recipes to a case by hand, with no search."""

    def __init__(self, case, folder, target=None, standard_ops=False, batch=2):
        self.case, self.store = case, TensorStore(folder / "store")
        batches = case.batches(batch)
        self.model = OnnxModel.load(case.save(folder / "source"), batches[0], folder, standard_ops=standard_ops)
        calibration = Batches(len(batches), lambda: batches)
        self.planner = Planner(self.model, "", calibration, target or resolve_target(None), self.store, Progress())

    def recipe(self, *modes, rewrites=(), **methods):
        """Every layer in the first of the modes that it supports."""
        base = Recipe(tuple(map(Rewrite, rewrites)))
        recipe = Space(modes, observers=("minmax",)).first_recipe(self.planner.stage(base).model.graph, base)
        return replace(recipe, **methods)

    def write(self, recipe):
        return self.planner.stage(recipe).model.write(self.planner.plan(recipe), self.store).path

    def kernels(self, path):
        return OnnxRuntime().kernels(path, self.case.batches()[:1])


@pytest.fixture
def lab(tmp_path):
    return lambda case, **settings: Lab(case, tmp_path, **settings)


@pytest.fixture(autouse=True)
def workspace(tmp_path_factory):
    """Keeps each test's histories out of the working directory, and its process-wide options from the next test."""
    before = dict(vars(options))
    options.workspace = folder = tmp_path_factory.mktemp("workspace")
    yield folder
    vars(options).clear()
    vars(options).update(before)
