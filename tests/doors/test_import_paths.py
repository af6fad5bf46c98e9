"""The longer paths by which 2.x scripts import what we have."""

from importlib import import_module

import pytest

from featherweight import METRICS, BaseMetric, Metric, Model
from featherweight.data import DATALOADERS, DataLoader, Datasets
from featherweight.model import BaseModel

NUMPY_LOADER = DATALOADERS["onnxruntime"]
MIRRORED = {
    "data.DATASETS": Datasets,
    "data.dataloaders.DataLoader": DataLoader,
    "data.dataloaders.DATALOADERS": DATALOADERS,
    "data.dataloaders.dataloader.DataLoader": DataLoader,
    "data.dataloaders.dataloader.DATALOADERS": DATALOADERS,
    "data.dataloaders.default_dataloader.DefaultDataLoader": NUMPY_LOADER,
    "data.dataloaders.onnxrt_dataloader.DefaultDataLoader": NUMPY_LOADER,
    "data.dataloaders.onnxrt_dataloader.ONNXRTDataLoader": NUMPY_LOADER,
    "metric.metric.METRICS": METRICS,
    "metric.metric.Metric": Metric,
    "metric.metric.BaseMetric": BaseMetric,
}
PATHS = {
    **MIRRORED,
    **{f"experimental.{path}": value for path, value in MIRRORED.items()},
    "model.model.Model": Model,
    "model.model.BaseModel": BaseModel,
    "model.base_model.BaseModel": BaseModel,
}


@pytest.mark.parametrize("path", PATHS)
def test_a_path_leads_to_the_same_object(path):
    module, _, name = path.rpartition(".")
    assert getattr(import_module(f"featherweight.{module}"), name) is PATHS[path]


@pytest.mark.parametrize("package", ["data", "experimental.data"])
@pytest.mark.parametrize("framework", ["pytorch", "onnxruntime"])
def test_every_loader_is_a_base_loader(package, framework):
    base = import_module(f"featherweight.{package}.dataloaders").base_dataloader.BaseDataLoader
    assert isinstance(DataLoader(framework, [1, 2]), base)
