import numpy as np
import pytest

from featherweight import METRICS, InputError, Metric
from featherweight.metric.catalog import as_metric

SCORES = [[0.1, 0.7, 0.2], [0.5, 0.1, 0.4], [0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]


@pytest.mark.parametrize(
    ("given", "preds", "labels", "score"),
    [
        ({"topk": 1}, SCORES, [1, 2, 0, 0], 0.5),
        ({"topk": {"k": 2}}, SCORES, [1, 2, 0, 0], 0.75),
        (Metric("topk", k=2), SCORES, np.eye(3)[[1, 2, 0, 0]], 0.75),
        ({"Accuracy": {}}, SCORES, [1, 0, 2, 1], 0.75),
        ({"Accuracy": None}, [1, 0, 2, 2], [1, 0, 2, 1], 0.75),
        ({"Accuracy": {}}, [[0.3], [-2.0], [4.0], [0.1]], [1, 0, 1, 1], 1.0),
        ({"F1": {}}, [0, 1, 1, 1], [0, 1, 0, 1], 0.8),
        ({"Loss": {}}, [[1, 1], [2, 2], [3, 3], [0, 0]], [0, 0, 0, 0], 3.0),
        ({"MAE": {}}, [[1], [2], [3], [4]], [1, 0, 3, 8], 1.5),
        ({"MSE": {}}, [[1], [2], [3], [4]], [1, 0, 3, 8], 5.0),
        (Metric("RMSE"), [[1], [2], [3], [4]], [1, 0, 3, 8], 5**0.5),
    ],
)
@pytest.mark.parametrize("batch", [1, 3, 4])
def test_built_ins_score_alike_however_the_rows_are_batched(given, preds, labels, score, batch):
    metric = as_metric(given)
    metric.update(preds[::-1], labels)
    metric.reset()
    for start in range(0, 4, batch):
        metric.update(preds[start : start + batch], labels[start : start + batch])
    assert metric.result() == pytest.approx(score)


def test_the_catalog_holds_classes():
    metric = METRICS("onnxruntime")["topk"]()
    metric.update(SCORES[0], 1)
    assert metric.result() == 1
    with pytest.raises(AssertionError, match="framework"):
        METRICS("tensorflow")


@pytest.mark.parametrize("given", [{"mAP": {}}, {"topk": 0}, {"topk": {"n": 1}}, {"topk": 1, "F1": {}}, "topk", len])
def test_other_forms_are_refused(given):
    with pytest.raises(AssertionError):
        as_metric(given)


@pytest.mark.parametrize("name", ["topk", "Accuracy", "MSE"])
@pytest.mark.parametrize("labels", [None, [0, 1]])
def test_labels_must_fit(name, labels):
    with pytest.raises(InputError, match="label"):
        as_metric({name: {}}).update(SCORES, labels)
