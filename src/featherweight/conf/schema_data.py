"""The schema of data loaders and of evaluation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from featherweight.conf.section import (
    Section,
    anything,
    arguments_of,
    choice,
    named,
    number,
    split,
    unsupported,
    whole,
    whole_of,
)
from featherweight.config import checks
from featherweight.config.checks import Check
from featherweight.data import Datasets
from featherweight.data.transforms import TRANSFORMS
from featherweight.metric.catalog import METRICS, as_metric

# 2.x has these too. A file may name one and still load, since its script may set a loader or a metric of its own.
_OTHER_DATASETS = "CIFAR10 CIFAR100 MNIST FashionMNIST COCORaw COCONpy GLUE bert sparse_dummy_v2"
_OTHER_TRANSFORMS = (
    "AlignImageChannel CropResize CropToBoundingBox PaddedCenterCrop ResizeCropImagenet ResizeWithAspectRatio "
    "ResizeWithRatio BilinearImagenet ToNDArray"
)
_OTHER_METRICS = "BLEU COCOmAPv2 SquadF1 mIOU"
_TENSORFLOW_DATASETS = "TFRecordDataset ImageRecord Imagenet COCORecord VOCRecord mzbert style_transfer"
_TENSORFLOW_TRANSFORMS = "ParseDecodeImagenet ParseDecodeCoco ParseDecodeVoc QuantizedInput"


def _others(names: str, for_tensorflow: str = "") -> dict[str, Check[Any]]:
    return dict.fromkeys(names.split(), anything) | dict.fromkeys(for_tensorflow.split(), unsupported("TensorFlow"))


def _dataset(kind: type) -> Section:
    section = arguments_of(kind)
    lists = dict.fromkeys(("shape", "input_shape", "label_shape", "low", "high", "dtype"), split(anything))
    fields = {key: lists.get(key, x) for key, x in section.fields.items() if key not in ("transform", "filter")}
    return Section(fields, {"label_shape": [1]} if "label_shape" in fields else {}, section.required)


def _transform(kind: Callable[..., Any]) -> Check[Any]:
    def check(name: str, value: Any) -> Any:
        arguments = arguments_of(kind)(name, value)
        kind(**arguments)
        return arguments

    return check


def _metric(key: str, kind: type) -> Check[Any]:
    def check(name: str, value: Any) -> Any:
        arguments = arguments_of(kind)(name, value) if isinstance(value, Mapping | None) else value
        if not (isinstance(arguments, Mapping) and "anno_path" in arguments):  # a file that only evaluation needs
            as_metric({key: arguments})
        return arguments

    return check


_datasets, _metrics = Datasets("pytorch"), METRICS("pytorch")
_DATASETS = {x: _dataset(_datasets[x]) for x in _datasets} | _others(_OTHER_DATASETS, _TENSORFLOW_DATASETS)
_TRANSFORMS = {x: _transform(kind) for x, kind in TRANSFORMS.items()} | _others(
    _OTHER_TRANSFORMS, _TENSORFLOW_TRANSFORMS
)
_METRICS = {x: _metric(x, _metrics[x]) for x in _metrics} | _others(_OTHER_METRICS)

DATALOADER = whole_of(
    Section(
        {
            "batch_size": whole(1),
            "last_batch": choice("rollover", "discard"),
            "shuffle": checks.flag,
            "distributed": checks.flag,
            "num_workers": whole(0),
            "dataset": named(_DATASETS),
            "transform": named(_TRANSFORMS, several=True),
            "filter": unsupported("TensorFlow's COCO records"),
        },
        {"batch_size": 1, "last_batch": "rollover", "shuffle": False, "distributed": False},
        required=["dataset"],
    )
)
POSTPROCESS = Section(
    {"transform": named({"LabelShift": whole(-(2**31))} | _others("Collect SquadV1 SquadV1ModelZoo"), several=True)}
)
_PER_METRIC = {"weight": split(checks.list_of(number(0))), "higher_is_better": checks.list_of(checks.flag)}
_ACCURACY = Section(
    {
        "metric": named(_METRICS),
        "multi_metrics": named(_METRICS | _PER_METRIC, several=True),
        "dataloader": DATALOADER,
        "postprocess": POSTPROCESS,
        "iteration": whole(-1),
        "configs": anything,
    },
    {"metric": {"topk": 1}},
)
EVALUATION = Section({"accuracy": _ACCURACY, "performance": anything}, {"accuracy": {}})
