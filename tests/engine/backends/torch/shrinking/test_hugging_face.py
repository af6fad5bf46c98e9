"""A shrunk Hugging Face model and its config."""

import logging

import pytest
import torch

import featherweight
from featherweight.config import WeightPruningConfig
from featherweight.training import prepare_compression
from featherweight.utils.pytorch import load

transformers = pytest.importorskip("transformers")

INPUTS = {"input_ids": torch.tensor([[3, 5, 7, 9], [2, 4, 6, 8]])}
SIZES = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
HEADS = {"pattern": "mha"}
NEURONS = {"pattern": "1xchannel", "coupled": True, "op_names": ["intermediate", "up_proj", "c_fc"]}


def pruned(name, pruners, **sizes):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**SIZES, **sizes, use_cache=False)).eval()
    names = [x for x in NEURONS["op_names"] if any(x in path for path, _ in model.named_modules())]
    pruners = [x | {"op_names": names} if "op_names" in x else x for x in pruners]
    conf = WeightPruningConfig(pruners, 0.5, "magnitude", pruning_scope="local", example_inputs=INPUTS)
    prepare_compression(model, conf).callbacks.on_train_end()
    return model


@pytest.mark.parametrize(
    ("name", "pruners", "sizes", "expected"),
    [
        ("BertForSequenceClassification", [NEURONS], {"intermediate_size": 16}, {"intermediate_size": 8}),
        ("GPT2LMHeadModel", [NEURONS], {}, {"n_inner": 32}),
        (
            "LlamaForCausalLM",
            [HEADS, NEURONS],
            {"intermediate_size": 24, "num_key_value_heads": 2},
            {"intermediate_size": 12, "num_attention_heads": 2, "num_key_value_heads": 1},
        ),
    ],
)
def test_an_evenly_shrunk_model_loads_with_from_pretrained(tmp_path, name, pruners, sizes, expected):
    model = pruned(name, pruners, **sizes)
    before = model.config.to_dict()
    small = featherweight.shrink(model, INPUTS)
    assert (small.config.to_dict(), model.config.to_dict()) == (before | expected, before)
    small.save_pretrained(tmp_path)
    torch.testing.assert_close(type(model).from_pretrained(tmp_path)(**INPUTS).logits, model(**INPUTS).logits)


def test_a_config_that_cannot_state_the_sizes_stays(tmp_path, caplog):
    model = pruned("BertForSequenceClassification", [HEADS, NEURONS], intermediate_size=24)
    with caplog.at_level(logging.INFO, "featherweight"):
        small = featherweight.shrink(model, INPUTS)
    assert small.config.to_dict() == model.config.to_dict()
    assert "with save and not save_pretrained" in caplog.text
    featherweight.Model(small).save(tmp_path)
    assert torch.equal(load(tmp_path, type(model)(small.config))(**INPUTS).logits, small(**INPUTS).logits)


def test_accelerates_autocast_is_left_behind():
    accelerate = pytest.importorskip("accelerate")
    model = pruned("BertForSequenceClassification", [NEURONS], intermediate_size=16)
    expected = model(**INPUTS).logits
    accelerate.state.AcceleratorState._reset_state(True)
    try:
        model = accelerate.Accelerator(mixed_precision="bf16", cpu=True).prepare(model)
    finally:
        accelerate.state.AcceleratorState._reset_state(True)
    small = featherweight.shrink(model, INPUTS)
    assert small.config.intermediate_size == 8
    torch.testing.assert_close(small(**INPUTS).logits, expected, atol=1e-7, rtol=1e-4)
    assert not torch.allclose(model(**INPUTS).logits, expected, atol=1e-7, rtol=1e-4)
