import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from featherweight.engine.backends.huggingface.language.opening import CausalModel, open_causal
from featherweight.engine.pipeline.language import memory
from tests.cli import models as other_models
from tests.language import models


@pytest.fixture
def refused(cli, llama, text, tmp_path):
    def check(*arguments, words, model=llama, data=text):
        cli("compress", model, "--data", data, "--out", tmp_path / "out", *arguments).assert_refused(*words)

    return check


@pytest.fixture
def _before_the_weights(monkeypatch):
    monkeypatch.setattr(CausalModel, "load", lambda model: pytest.fail("The weights were loaded first."))


@pytest.mark.usefixtures("_before_the_weights")
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--context 49", ["at most 48"]),
        ("--context 1", ["16 tokens or more"]),
        ("--weights int3", ["uint4", "int3"]),
        ("--weights float", ["nothing to do"]),
        ("--group-size 24", ["16, 32", "24"]),
        ("--algorithm TEQ", ["teq is not supported", "awq,gptq"]),
        ("--algorithm autoround", ["autoround is not supported"]),
        ("--algorithm rtn,gptq", ["found both"]),
        ("--metric accuracy", ["perplexity", "kl"]),
        ("--metric kl --max-drop 5%", ["percentage means nothing"]),
        ("--standard-ops", ["MatMulNBits"]),
        ("--methods prune", ["--methods does not apply"]),
    ],
)
def test_options(refused, arguments, words):
    refused(*arguments.split(), words=words)


@pytest.mark.usefixtures("_before_the_weights")
def test_text(refused, tmp_path):
    for name, content, words in (
        ("short.txt", "the cat sees the dog", ["Too little text", "5 tokens", "--context"]),
        ("empty.jsonl", "", ["Too little text", "0 tokens"]),
        ("numbers.jsonl", '{"a": 1, "b": 2}', ["one column of text"]),
    ):
        (tmp_path / name).write_text(content)
        refused(data=tmp_path / name, words=words)
    refused("--eval-data", tmp_path / "short.txt", words=["--eval-data has 5 tokens"])
    refused(data=tmp_path / "missing.txt", words=["found nothing"])
    np.savez(tmp_path / "ids.npz", input_ids=models.windows(4))
    refused(data=tmp_path / "ids.npz", words=["plain text", ".npz"])


@pytest.mark.usefixtures("_before_the_weights")
def test_memory_and_folders(refused, llama, tmp_path, monkeypatch):
    refused("--out", llama, words=["would change the input folder"])
    bare = shutil.copytree(llama, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    refused(model=bare, words=["tokenizer"])
    monkeypatch.setattr(memory, "free_bytes", lambda: 1000)
    refused(words=["Not enough memory", "1.00 kB is free"])


def test_weights(refused, tmp_path):
    refused("--keep-float", "nowhere", words=["matches no layer", "model.embed_tokens"])
    broken = models.untrained("llama")
    broken.model.layers[1].mlp.up_proj.weight.data[0, 0] = np.nan
    refused(model=models.save(broken, tmp_path / "broken"), words=["layers.1.mlp.up_proj", "NaN"])


@pytest.mark.usefixtures("quick")
def test_a_limit_that_the_original_misses(refused):
    refused("--min-score", 1.001, words=["misses --min-score"])


def test_an_architecture_without_a_key_value_cache(refused, tmp_path):
    config = transformers.MambaConfig(vocab_size=40, hidden_size=16, num_hidden_layers=1, state_size=2)
    folder = models.save(transformers.MambaForCausalLM(config), tmp_path / "mamba")
    refused("--context", 32, model=folder, words=["cannot export MambaForCausalLM", "key-value cache"])


def test_a_language_models_options_on_another(refused, tmp_path):
    model = other_models.classifier(tmp_path / "model.onnx")
    data = other_models.labelled_rows(tmp_path / "rows.npz", model)
    refused("--weights", "int4", model=model, data=data, words=["--weights is for", "causal language model"])
    refused("--metric", "perplexity", model=model, data=data, words=["causal language model"])


def test_an_index_that_names_pickled_weights(refused, llama, tmp_path):
    folder, state = shutil.copytree(llama, tmp_path / "pickled"), models.trained("llama").state_dict()
    (folder / "model.safetensors").unlink()
    torch.save(state, folder / "shard.bin")
    index = {"metadata": {}, "weight_map": dict.fromkeys(state, "shard.bin")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    refused("--keep-float", "nowhere", model=folder, words=["shard.bin", "pickled ones are never loaded"])
    assert torch.load(folder / "shard.bin").keys() == state.keys()  # the user's own loading goes on as before


def test_a_kernel_of_the_hub_is_left_out(llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "kernel")
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "someone/attention"}
    (folder / "config.json").write_text(json.dumps(config))
    opened = open_causal(folder)
    assert opened.config._attn_implementation is None  # first, since building the model would fetch it
    model = opened.load()
    assert model.config._attn_implementation == "sdpa" and not model.use_kernels
