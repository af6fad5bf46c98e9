import pytest
import torch

from featherweight import PostTrainingQuantConfig, quantization
from featherweight.config import AccuracyCriterion, Torch2ONNXConfig, TuningCriterion
from featherweight.engine.backends.torch.integers.converted import converted_of
from featherweight.utils.pytorch import load
from featherweight.utils.utility import get_tuning_history
from tests.language import models

LOADER = [(ids, 0) for ids in torch.from_numpy(models.windows(24)).split(4)]
IDS = torch.from_numpy(models.windows(16, seed=5))


def fitted(model, weight=None, loader=LOADER, eval_func=None, **settings):
    conf = PostTrainingQuantConfig(approach="weight_only", op_type_dict={".*": {"weight": weight or {}}}, **settings)
    return quantization.fit(model, conf, loader, eval_func=eval_func)


def loss(original, model):
    return models.divergence(models.logits(original, IDS), models.logits(model, IDS))


def bits(result):
    return {name: layer.scheme.bits for name, layer in converted_of(result.model).program.layers.items()}


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_algorithms_combine_and_the_result_generates_and_reloads(kind, tmp_path):
    model = models.trained(kind)
    nearest, both = fitted(model, loader=None), fitted(model, {"algorithm": ["AWQ", "GPTQ"], "scheme": "asym"})
    assert 0 < loss(model, both) < loss(model, nearest) / 2
    assert list(bits(both).values()) == [4] * {"llama": 14, "gpt2": 4}[kind]  # not the tied head
    assert loss(models.trained(kind), model) == 0
    assert torch.equal(*(x.generate(IDS[:1, :5], max_new_tokens=4) for x in (model, both)))
    both.save(tmp_path)
    assert loss(both, load(tmp_path, models.untrained(kind), weight_only=True)) == 0


def test_nf4_per_channel_and_a_named_head(tmp_path):
    model, head = models.trained("llama"), {"lm_head": {"weight": {"bits": 8, "group_size": -1}}}
    result = fitted(model, {"dtype": "nf4", "group_size": 24, "algorithm": "GPTQ"}, op_name_dict=head)
    assert bits(result)["model.embed_tokens"] == 8 and 0 < loss(model, result) < 0.01
    assert result.lm_head.weight is result.model.get_input_embeddings().weight
    result.save(tmp_path)
    assert loss(result, load(tmp_path, model)) == 0
    with pytest.raises(AssertionError, match="NF4"):
        result.export(tmp_path / "model.onnx", Torch2ONNXConfig(example_inputs=IDS))


def test_a_missed_goal_gives_some_layers_more_bits(workspace):
    model = models.trained("llama")
    goal = AccuracyCriterion(False, "absolute", loss(model, fitted(model)) / 3)
    result = fitted(model, eval_func=lambda x: loss(model, x), accuracy_criterion=goal)
    assert loss(model, result) <= goal.tolerable_loss and set(bits(result).values()) == {4, 8}
    assert len(get_tuning_history(workspace / "history.snapshot")[0]["history"]) >= 2
    once = TuningCriterion(max_trials=1)
    assert fitted(model, eval_func=lambda x: loss(model, x), accuracy_criterion=goal, tuning_criterion=once) is None


def test_padding_is_left_out_of_calibration():
    model, ids = models.trained("gpt2"), torch.from_numpy(models.windows(12))
    mask = (torch.arange(models.CONTEXT) < 30).expand_as(ids).long()
    loaders = [{"input_ids": ids * mask, "attention_mask": mask}], [(ids[:, :30], 0)]
    assert loss(*(fitted(model, {"algorithm": "GPTQ"}, loader) for loader in loaders)) == 0


def test_a_mask_counts_by_position_too():
    model, ids = models.untrained("llama"), torch.from_numpy(models.windows(4))
    mask = (torch.arange(models.CONTEXT) < 30).expand_as(ids).long()
    loaders = [(ids * mask, mask, 0)], [(ids[:, :30], 0)]
    assert loss(*(fitted(model, {"algorithm": "GPTQ"}, loader) for loader in loaders)) == 0


@pytest.mark.parametrize(
    ("weight", "loader", "words"),
    [
        ({"algorithm": "TEQ"}, LOADER, "TEQ trains each block"),
        ({"algorithm": "AUTOROUND"}, LOADER, "AUTOROUND trains each block"),
        ({"algorithm": "AWQ"}, None, "AWQ needs a calib_dataloader"),
        ({"algorithm": "AWQ", "granularity": "per_tensor"}, LOADER, "per channel or per group"),
        ({}, [(torch.zeros(2, 8), 0)], "input_ids"),
        ({}, [(IDS + 1000, 0)], "ids below 40"),
    ],
)
def test_bad_input(weight, loader, words):
    with pytest.raises((AssertionError, ValueError), match=words):
        fitted(models.untrained("llama"), weight, loader)
