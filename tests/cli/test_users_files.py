import json
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

import featherweight
from featherweight.engine.core.progress import Progress
from tests.cli import models

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
SCALING = ("--mean", "0.5", "--std", "0.5")


@pytest.fixture
def colours(tmp_path):
    """A model that names the strongest channel of an image of any size, and a folder for each colour."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["mixed"], name="mix"),
        helper.make_node("GlobalAveragePool", ["mixed"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["y"]),
    ]
    ends = [models.tensor("x", ["batch", 3, "height", "width"])], [models.tensor("y", ["batch", 3])]
    for name, colour in COLOURS.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index in range(16):
            Image.new("RGB", (8 + index, 12), colour).save(tmp_path / "photos" / name / f"{index}.jpg")
    weights = {"w": np.eye(3, dtype=np.float32)[..., None, None]}
    return models.save(tmp_path / "colours.onnx", nodes, *ends, weights), "--data", tmp_path / "photos"


@pytest.mark.parametrize("size", [(), ("--image-size", "8", "--resize", "10", "--batch", "4")])
def test_an_image_folder_with_a_bare_onnx_file(cli, colours, size):
    outcome = cli("compress", *colours, *SCALING, *size, "--classes", "red,green,blue", "--goal", "size", "--json")
    assert outcome.json()["original"]["score"] == 1
    assert "chance" not in outcome.stderr


def test_inspect_and_compare_read_images_too(cli, colours):
    found = cli("inspect", *colours, *SCALING, "--image-size", "6x10", "--json").json()
    assert [1, 3, 6, 10] in found["inputs"][0].values()
    options = *SCALING, "--color", "bgr", "--json"  # the sorted names are blue, green, red
    assert cli("compare", colours[0], *colours, *options).json()["original"]["score"] == 1
    cli("inspect", *colours).assert_refused("--mean", "--std")


def test_wrong_class_numbers_are_doubted_before_the_search(colours):
    class Stop(Exception):
        pass

    class Listener(Progress):
        def note(self, message):
            if "no better than chance" in message:
                raise Stop

    with pytest.raises(Stop):
        featherweight.compress(colours[0], colours[2], mean=0.5, std=0.5, out="out", progress=Listener())
    assert not list(colours[0].parent.glob("out/model.onnx"))


def test_a_misspelt_keyword_is_refused(model, data):
    with pytest.raises(TypeError, match="imagesize"):
        featherweight.compress(model, data, imagesize=8)


def test_a_table_for_a_model_that_answers_with_names(cli, tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["probabilities"]),
        helper.make_node("ArgMax", ["probabilities"], ["index"], axis=1, keepdims=0),
        helper.make_node("Gather", ["names", "index"], ["label"]),
    ]
    outputs = [models.tensor("label", ["n"], TensorProto.STRING), models.tensor("probabilities", ["n", 2])]
    constants = {"w": np.eye(2, dtype=np.float32), "names": np.array(["no", "yes"], object)}
    model = models.save(tmp_path / "model.onnx", nodes, [models.tensor("x", ["n", 2])], outputs, constants)
    rows = "".join(f"{index};{index % 2},5;1;{'No' if index % 2 else 'Yes'}\n" for index in range(40))
    (tmp_path / "rows.csv").write_text(f"id;a;b;class\n{rows}")
    assert cli("compress", model, "--data", "rows.csv", "--goal", "size", "--json").json()["original"]["score"] == 1


NAME = "[bold red]:smile:<script>x</script>\x1b]0;title\x07\x9b2J\u202e"
ACTIVE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def test_names_stay_text(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    layers = [f"{NAME}{index}" for index in range(3)]
    model = models.classifier(tmp_path / "[red]a\x1b[2J.onnx", names=(NAME, f"{NAME}y"), layers=layers)
    rows = np.random.default_rng(0).normal(size=(64, models.FEATURES))
    classes = [f"{NAME}{index}" for index in range(models.CLASSES)]
    (tmp_path / "classes.json").write_text(json.dumps(classes))
    np.savez(tmp_path / "rows.npz", x=rows, label=np.resize(classes, 64), **{f"{NAME}z": rows})
    data = "--data", "rows.npz", "--classes", "classes.json"
    outcomes = [
        cli("compress", model, *data, "--input-columns", "x", "--goal", "size", "--keep-float", "0$", "--out", "out"),
        cli("compare", model, model, *data, "--input-columns", "x"),
        cli("inspect", model),
        cli("inspect", model, *data),
    ]
    assert [outcome.code for outcome in outcomes] == [0, 0, 0, 2]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert not ACTIVE.search(page + "".join(x.stdout + x.stderr for x in outcomes))
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert all("[bold red]:smile:<script>" in outcome.stdout + outcome.stderr for outcome in outcomes[2:])


@pytest.mark.parametrize(
    ("keys", "labels"), [('strings = ["yes", "no"]', ["YES"] * 2), ("int64s = [1, 0]", ["b", "a"])]
)
def test_a_map_of_scores_says_what_the_classes_are(cli, tmp_path, keys, labels):
    key = "string" if "strings" in keys else "int64"
    text = f"""<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
    g (float[n, 2] x) => (seq(map({key}, float)) scores) {{ scores = ai.onnx.ml.ZipMap<classlabels_{keys}>(x) }}"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    rows = (f"{int(label != 'a')},{int(label == 'a')},{label}\n" for label in labels * 4)
    (tmp_path / "rows.csv").write_text("p,q,label\n" + "".join(rows))
    assert cli("compare", "model.onnx", "model.onnx", "--data", "rows.csv", "--json").json()["original"]["score"] == 1


@pytest.mark.parametrize("edit", [{"correct_bias": "false"}, {"alphas": [None]}, {"distilled": "many"}])
def test_an_edited_plan_must_keep_its_types(cli, model, data, compressed, tmp_path, edit):
    plan = json.loads((compressed[0] / "plan.json").read_text())
    (tmp_path / "plan.json").write_text(json.dumps(plan | {"recipe": plan["recipe"] | edit}))
    cli("compress", model, "--data", data, "--plan", "plan.json").assert_refused("plan.json", "is not")
