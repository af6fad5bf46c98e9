from collections import namedtuple

import numpy as np
import pytest
import torch
from transformers.modeling_outputs import SequenceClassifierOutput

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


@pytest.mark.parametrize("given", [{"BLEU": {}}, {"topk": 0}, {"topk": {"n": 1}}, {"topk": 1, "F1": {}}, "topk", len])
def test_other_forms_are_refused(given):
    with pytest.raises(AssertionError):
        as_metric(given)


@pytest.mark.parametrize("name", ["topk", "Accuracy", "MSE"])
@pytest.mark.parametrize("labels", [None, [0, 1]])
def test_labels_must_fit(name, labels):
    with pytest.raises(InputError, match="label"):
        as_metric({name: {}}).update(SCORES, labels)


def scored(given, preds, labels):
    metric = as_metric(given)
    metric.update(preds, labels)
    return metric.result()


LOSS, HIDDEN = torch.tensor(7.0, requires_grad=True), torch.zeros(4, 3)
FORMS = {
    "tensor": lambda x: x,
    "bf16": lambda x: x.bfloat16(),
    "rows": list,
    "list of one": lambda x: [x],
    "list": lambda x: [x, HIDDEN],
    "tuple": lambda x: (x, HIDDEN),
    "tuple with a loss": lambda x: (LOSS, x, None, (HIDDEN, HIDDEN)),
    "dict": lambda x: {"out": x, "aux": HIDDEN},
    "named tuple": lambda x: namedtuple("Output", "aux logits")(HIDDEN, x),
    "Hugging Face": lambda x: SequenceClassifierOutput(loss=LOSS, logits=x, hidden_states=(HIDDEN,)),
}


@pytest.mark.parametrize("form", FORMS)
def test_predictions_come_in_many_forms(form):
    scores = torch.tensor(SCORES, requires_grad=True)
    preds, labels = FORMS[form](scores), torch.tensor([1, 0, 2, 1])
    for name in "topk", "Accuracy", "GLUE":
        assert scored({name: {}}, preds, labels) == 0.75
    assert scored({"MAE": {}}, preds, scores + 2) == pytest.approx(2, abs=0.01)
    assert scored({"MSE": False}, preds, preds) == 0


def test_labels_may_be_named_or_wrapped():
    labels = np.array([1, 0, 2, 1])
    assert [scored({"topk": 1}, SCORES, x) for x in ({"id": 3, "labels": labels}, {"y": labels}, [labels])] == [
        0.75
    ] * 3
    with pytest.raises(InputError, match="'labels'"):
        scored({"topk": 1}, SCORES, {"start": labels, "end": labels})


def test_loss_takes_the_loss_among_the_outputs():
    for form in "tuple with a loss", "Hugging Face":
        assert scored({"Loss": {}}, FORMS[form](HIDDEN), None) == 7
    assert scored({"Loss": {}}, (LOSS, torch.tensor(0.5)), None) == 7


def test_errors_pair_outputs_by_name():
    assert scored({"MAE": False}, {"a": torch.ones(3), "b": LOSS}, {"b": 2.0, "a": np.zeros(3)}) == (3 + 5) / 4


@pytest.mark.parametrize(
    ("given", "preds", "labels", "score"),
    [
        # 2 true positives, 1 true negative, 1 false positive: 2 / sqrt(3 * 2 * 2 * 1).
        ({"GLUE": "cola"}, np.eye(2)[[1, 1, 1, 0]], [1, 1, 0, 0], 2 / 12**0.5),
        ({"GLUE": "cola"}, np.eye(2)[[1, 1, 1, 1]], [1, 1, 0, 0], 0),
        # Pearson's is 13 / sqrt(50 * 5), and Spearman's is 4 / 5.
        ({"GLUE": "sts-b"}, [[1.0], [3.0], [2.0], [10.0]], [1, 2, 3, 4], (13 / 250**0.5 + 0.8) / 2),
        ({"GLUE": "mnli"}, SCORES, [1, 0, 0, 1], 0.5),
        ({"ROC": {}}, [[0.1], [0.4], [0.4], [0.8]], [0.0, 0.0, 1.0, 1.0], 0.75),
        # Of four pairs, three are in order and one is tied.
        ({"ROC": {"score": "auc"}}, [0.1, 0.4, 0.4, 0.8], [0, 0, 1, 1], 3.5 / 4),
        ({"ROC": {"score": "auc"}}, [[9, 5], [1, 1], [0, 0], [0, 2]], [0, 0, 1, 1], 3.5 / 4),
    ],
)
def test_task_scores_span_the_batches(given, preds, labels, score):
    metric = as_metric(given)
    assert metric.result() == 0
    metric.update(preds[:3], labels[:3])
    metric.update(preds[3:], labels[3:])
    assert metric.result() == pytest.approx(score)


@pytest.mark.parametrize(
    ("given", "preds", "labels", "message"),
    [
        ({"GLUE": "squad"}, SCORES, [0] * 4, "task"),
        ({"GLUE": "sts-b"}, SCORES, [0] * 4, "one similarity"),
        ({"ROC": {}}, SCORES, [0] * 4, "one or two scores"),
        ({"ROC": {"score": "auc"}}, [0.1, 0.2], [1, 1], "both classes"),
        ({"topk": 1}, None, [0], "predictions"),
    ],
)
def test_unfit_input_is_explained(given, preds, labels, message):
    with pytest.raises(InputError, match=message):
        scored(given, preds, labels)
