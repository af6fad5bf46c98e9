"""A language model's files at version 1. These were written by `write`, and are never rewritten."""

import json
import shutil
from pathlib import Path

import torch
import transformers

import featherweight
from featherweight import PostTrainingQuantConfig, quantization
from featherweight.engine.core.plain import from_plain
from featherweight.engine.core.plan import Plan
from featherweight.engine.report.json_report import to_json
from featherweight.engine.report.page import to_html
from featherweight.engine.report.schema import Report
from featherweight.utils.pytorch import load
from tests.language import models
from tests.stored.forms import lost

FOLDER = Path(__file__).with_name("language_1")
IDS = torch.arange(24).view(2, 12) * 7 % 30


def network():
    sizes = {"vocab_size": 40, "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 16, "n_inner": 32}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config)
    for index, weight in enumerate(model.parameters()):
        weight.data.copy_((torch.arange(weight.numel()) ** 1.3 + index).cos().view_as(weight) / 4)
    return model.eval()


def compressed(folder, **options):
    (folder / "text.txt").write_text("\n".join(models.sentences(40)))
    return featherweight.compress(
        models.save(network(), folder / "model"), folder / "text.txt", max_drop="20%", **options
    )


def write(folder):
    """Works in the working directory, so that the report holds no path of this machine."""
    compressed(Path(), goal="size", out="out")
    folder.mkdir()
    for name in ("plan.json", "report.json"):
        shutil.copy(Path("out", name), folder)
    weights = {".*": {"weight": {"dtype": "nf4", "group_size": 16}}}
    result = quantization.fit(network(), PostTrainingQuantConfig(approach="weight_only", op_type_dict=weights))
    result.save(folder / "nf4")
    (folder / "logits.json").write_text(json.dumps(models.logits(result, IDS)[:, -1].tolist()))


def read(name):
    return json.loads((FOLDER / name).read_text("utf-8"))


def test_the_plan_is_read_whole_and_applied(tmp_path):
    assert not lost(read("plan.json"), json.loads(Plan.load(FOLDER / "plan.json").to_json()))
    report = compressed(tmp_path, plan=FOLDER / "plan.json").report
    assert report.compressed
    assert [[x.name, x.precision] for x in report.layers] == [
        [x["name"], x["precision"]] for x in read("report.json")["layers"]
    ]


def test_the_report_is_read_whole():
    report = from_plain(Report, stored := read("report.json"))
    assert not lost(stored, json.loads(to_json(report)))
    assert report.language.generations and "Perplexity" in to_html(report)


def test_a_saved_nf4_module_gives_its_answers():
    found = models.logits(load(FOLDER / "nf4", network()), IDS)[:, -1]
    torch.testing.assert_close(found, torch.tensor(read("logits.json")), atol=1e-3, rtol=1e-3)
