import numpy as np
import pytest
import torch
from onnx import helper

from featherweight import METRICS, InputError, PostTrainingQuantConfig, quantization
from featherweight.data import DataLoader
from tests.doors import builders

metrics = METRICS("onnxruntime")
SMALL, LARGE, NOWHERE = [0, 0, 10, 10], [100, 100, 200, 200], [500, 500, 510, 510]
# Right, wrong, and right up to an overlap of 0.72. Precision is 1 at recall 1/2, and 2/3 at recall 1.
BOXES, SCORES, CLASSES = [[SMALL, NOWHERE, [100, 100, 200, 172]]], [[0.9, 0.8, 0.7]], [[18, 18, 18]]
PREDS, LABELS = (BOXES, SCORES, CLASSES), ([[SMALL, LARGE]], [[]], [[18, 18]], ["a.jpg"])
AREA, LOOSE, STRICT = (1 + 2 / 3) / 2, (51 + 50 * 2 / 3) / 101, 51 / 101


def scored(preds=PREDS, labels=LABELS, name="mAP", **arguments):
    metric = metrics[name](**arguments)
    metric.update(preds, labels)
    return metric.result()


@pytest.mark.parametrize(
    ("name", "arguments", "score"),
    [
        ("mAP", {}, AREA),
        ("VOCmAP", {}, AREA),
        ("VOCmAP", {"map_points": 11}, (6 + 5 * 2 / 3) / 11),
        ("mAP", {"iou_thrs": 0.8}, 0.5),
        ("COCOmAP", {}, (LOOSE + STRICT) / 2),
        ("COCOmAP", {"map_key": "DetectionBoxes_Precision/mAP@.50IOU"}, LOOSE),
        ("COCOmAP", {"map_key": "DetectionBoxes_Precision/mAP@.75IOU"}, STRICT),
        ("COCOmAP", {"map_key": "DetectionBoxes_Precision/mAP (small)"}, 1),
        ("COCOmAP", {"map_key": "DetectionBoxes_Precision/mAP (medium)"}, 0),
        ("COCOmAP", {"map_key": "DetectionBoxes_Precision/mAP (large)"}, 0.5),
        ("COCOmAP", {"map_key": "DetectionBoxes_Recall/AR@1"}, 0.5),
        ("COCOmAP", {"map_key": "DetectionBoxes_Recall/AR@100"}, 0.75),
    ],
)
def test_scores_match_the_worked_example(name, arguments, score):
    assert scored(name=name, **arguments) == pytest.approx(score)


def test_outputs_and_labels_come_in_many_forms(tmp_path):
    boxes, scores, classes = (torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in PREDS)
    assert scored((boxes, scores.bfloat16(), classes)) == pytest.approx(AREA)
    assert scored({"scores": scores, "boxes": boxes, "classes": classes}) == pytest.approx(AREA)
    assert scored([{"boxes": boxes[0], "labels": classes[0], "scores": scores[0]}]) == pytest.approx(AREA)
    assert scored(([2.0], *PREDS)) == 0.5
    assert scored(labels=(LABELS[0], np.array([[b"dog", b"dog"]]), [[]], [b"a.jpg"])) == pytest.approx(AREA)
    (names := tmp_path / "names.yaml").write_text("hound: 18")
    assert scored(labels=(LABELS[0], [["hound"] * 2], [], [7]), anno_path=names) == pytest.approx(AREA)


def test_a_true_box_is_matched_once_and_only_by_its_class():
    assert scored(([[SMALL, SMALL, LARGE]], SCORES, CLASSES)) == pytest.approx(AREA)
    assert scored(labels=(LABELS[0], [[]], [[18, 0]], [1])) == (1 + 0) / 2


def test_images_add_up_by_id_until_a_reset():
    metric = metrics["mAP"]()
    metric.update(PREDS, LABELS)
    metric.update(([[]], [[]], [[]]), LABELS)
    assert metric.result() == pytest.approx(AREA)
    metric.update(([[], [SMALL]], [[], [0.1]], [[], [18]]), ([[SMALL, LARGE], []], [], [[18, 18], []], ["b", "c"]))
    assert metric.result() == pytest.approx(AREA / 2)
    metric.reset()
    assert metric.result() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preds": PREDS[:2]}, "boxes, scores, classes"),
        ({"preds": (BOXES, [[0.9]], CLASSES)}, "detected boxes"),
        ({"preds": (BOXES * 2, SCORES, CLASSES)}, "a row per image"),
        ({"labels": 0}, "image ids"),
        ({"labels": (LABELS[0], [["dog", "yeti"]], [[]], [1])}, "'yeti'"),
        ({"iou_thrs": "0.5:0:1"}, "iou_thrs"),
        ({"map_points": 5}, "map_points"),
        ({"map_key": "mAP"}, "map_key"),
        ({"anno_path": "missing.yaml"}, "anno_path"),
    ],
)
def test_unfit_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        scored(**arguments)


def test_fit_gives_the_metric_all_of_a_detectors_outputs():
    # Each output is a constant plus a little of the input.
    nodes, weights = [], {}
    for name, value in {"boxes": BOXES, "scores": SCORES, "classes": CLASSES}.items():
        weights |= {f"{name}.w": builders.normal(32, np.size(value)) / 1000, f"{name}.b": np.ravel(value)}
        nodes.append(helper.make_node("Gemm", ["x", f"{name}.w", f"{name}.b"], [name]))
    nodes[0].output[0] = "flat"
    nodes.append(helper.make_node("Constant", [], ["shape"], value_ints=[-1, 3, 4]))
    nodes.append(helper.make_node("Reshape", ["flat", "shape"], ["boxes"]))
    outputs = {"boxes": ["batch", 3, 4], "scores": ["batch", 3], "classes": ["batch", 3]}
    model = builders.build(nodes, weights, {"x": ["batch", 32]}, outputs)
    samples = [(row, ([SMALL, LARGE], ["dog", "dog"], [], f"{i}.jpg")) for i, row in enumerate(builders.normal(8, 32))]
    metric = metrics["mAP"]()
    conf = PostTrainingQuantConfig(approach="weight_only")
    result = quantization.fit(model, conf, eval_dataloader=DataLoader("onnxruntime", samples, 3), eval_metric=metric)
    assert result is not None and metric.result() == pytest.approx(AREA)
