import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import transformers

import featherweight
from featherweight.engine.backends.onnx.language.generate import Generator
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.progress import Progress
from featherweight.engine.pipeline.language import memory
from tests.language import models

pytestmark = pytest.mark.usefixtures("quick")


def precisions(report):
    return {layer.name: layer.precision for layer in report.layers}


@pytest.fixture(scope="module")
def run(cli, llama, text, quick, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    outcome = cli(
        "compress", llama, "--data", text, "--metric", "perplexity", "--max-drop", "5%", "--goal", "size", "--out", out
    )
    assert outcome.code == 0, outcome.stderr
    return out, outcome.stdout, json.loads((out / "report.json").read_text())


def test_the_report_has_the_figures_and_the_generations(run):
    out, printed, report = run
    language, page = report["language"], (out / "report.html").read_text()
    assert report["compressed"] and report["result"]["score"] <= 1.05 * report["original"]["score"]
    assert report["result"]["bytes"] == (out / "model.onnx").stat().st_size < report["original"]["bytes"] / 3
    assert (report["result"]["integer_kernels"], report["result"]["float_kernels"]) == (15, 0)
    assert language["result"]["perplexity"] == report["result"]["score"]
    assert language["original"]["kl"] == 0 < language["result"]["kl"]
    assert len(language["generations"]) == 3
    for shown in (printed, page):
        for words in ("Perplexity", "KL divergence", "Prompt, tokens/s", "Generation, tokens/s", "uint4 in groups of"):
            assert words in shown
    assert all(sample["result"] in page for sample in language["generations"])
    assert len((out / "history.jsonl").read_text().splitlines()) == len(report["trials"])


def test_both_outputs_generate_the_same_text(run):
    out, prompt = run[0], "the cat sees the dog"
    child = subprocess.run(
        [sys.executable, "-I", out / "generate.py", prompt, "5"], capture_output=True, text=True, check=True
    )
    assert re.fullmatch(rf"{prompt} near the \w+ and the\s", child.stdout)
    model = transformers.AutoModelForCausalLM.from_pretrained(out / "huggingface")
    tokenizer = transformers.AutoTokenizer.from_pretrained(out / "huggingface")
    ids = model.generate(tokenizer(prompt, return_tensors="pt").input_ids, max_new_tokens=5)
    assert tokenizer.decode(ids[0]) == child.stdout.strip()


def test_float_activations_give_the_same_logits_with_and_without_a_cache(llama, text, tmp_path):
    featherweight.compress(llama, text, weights="uint4", algorithm="rtn", activations="float", out=tmp_path)
    session, ids = OnnxRuntime().open(tmp_path / "model.onnx").native, models.windows(1)
    cached = Generator(session)
    stepwise = np.concatenate([cached.feed(token) for token in np.split(ids, ids.shape[1], 1)], 1)
    np.testing.assert_allclose(stepwise, Generator(session).feed(ids), atol=1e-4)
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert {x.i for node in nodes for x in node.attribute if x.name == "accuracy_level"} == {1}
    with pytest.raises(featherweight.InputError, match="int8 or float for --activations"):
        featherweight.compress(llama, text, activations="int4")


def test_a_plan_is_replayed_without_a_search(run, llama, text):
    report = featherweight.compress(llama, text, plan=run[0] / "plan.json").report
    assert precisions(report) == {layer["name"]: layer["precision"] for layer in run[2]["layers"]}
    assert [trial.score for trial in report.trials] == [pytest.approx(run[2]["result"]["score"])]


def test_a_size_is_filled_with_finer_layers_and_a_divergence_is_met(llama, text):
    smallest = featherweight.compress(llama, text, max_size=1000).report
    assert smallest.missed and {x.split()[0] for x in precisions(smallest).values()} == {"uint4"}
    most = smallest.result.bytes + 22_000
    mixed = featherweight.compress(llama, text, max_size=most).report
    assert not mixed.missed and 0.9 * most < mixed.result.bytes <= most
    assert {x.split()[0] for x in precisions(mixed).values()} == {"uint4", "int8"}
    limit = smallest.language.result.kl / 2
    assert mixed.language.result.kl < limit
    tuned = featherweight.compress(llama, text, metric="kl", max_drop=limit, goal="size").report
    assert tuned.result.score <= limit and smallest.result.bytes < tuned.result.bytes < mixed.result.bytes


def test_gpt2_from_jsonl_scores_as_reported(tmp_path):
    folder, lines = models.save(models.trained("gpt2"), tmp_path / "gpt2"), models.sentences(60)
    (data := tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"id": 7, "text": line}) for line in lines))
    held_out = " ".join(models.sentences(20, seed=4))
    options = {"weights": "nf4", "group_size": 16, "algorithm": "rtn,awq", "keep_float": "mlp.c_fc", "context": 24}
    result = featherweight.compress(folder, data, eval_data=[held_out], **options)
    result.save(tmp_path / "out")
    found = precisions(result.report)
    assert (found["transformer.wte"], found["transformer.h.0.mlp.c_fc"]) == ("uint4 in groups of 16", "float")
    assert found["transformer.h.0.attn.c_attn"] == "nf4 in groups of 16"
    session = OnnxRuntime().open(tmp_path / "out" / "model.onnx").native
    losses = []
    for window in np.reshape(models.tokenizer()(held_out).input_ids, (-1, 24)):
        logits = Generator(session).feed(window[None])[0, :-1]
        losses.append(np.log(np.exp(logits).sum(-1)) - logits[np.arange(23), window[1:]])
    assert result.report.result.score == pytest.approx(np.exp(np.mean(losses)), rel=1e-4)


def test_the_original_comes_back_if_nothing_is_within_budget(run, llama, text, tmp_path):
    for folder in (tmp_path, tmp_path / "saved"):
        shutil.copytree(run[0] / "huggingface", folder / "huggingface")
        for place in (folder, folder / "huggingface"):
            (place / "chat_template.jinja").write_text("of an earlier model")
    result = featherweight.compress(
        llama, text, metric="kl", max_drop=1e-9, weights="int4", group_size=32, out=tmp_path
    )
    result.save_model(tmp_path / "saved")
    assert not result.report.compressed and "No candidate kept" in result.report.notes[-1]
    assert not [*tmp_path.rglob("huggingface/*"), *tmp_path.rglob("*.jinja")]
    found = Generator(OnnxRuntime().open(tmp_path / "model.onnx").native).feed(ids := models.windows(1))
    np.testing.assert_allclose(found, models.logits(models.trained("llama"), ids), atol=1e-3)


def test_an_interrupt_keeps_the_best_so_far(llama, text):
    class Interrupting(Progress):
        def note(self, message):
            if message.startswith("Trial 1"):
                raise KeyboardInterrupt

    report = featherweight.compress(llama, text, max_drop="50%", progress=Interrupting()).report
    assert (report.stopped, report.chosen_trial) == ("it was interrupted", 1)


def test_recoveries_are_reported(llama, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 1_400_000)
    report = featherweight.compress(llama, ["the cat " * 400], weights="int8").report
    assert report.compressed
    assert any("only 1.40 MB was free" in note for note in report.notes)
    assert any("singular" in note for note in report.notes)
