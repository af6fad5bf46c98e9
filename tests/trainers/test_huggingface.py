"""The callback inside a real `transformers.Trainer`."""

# ruff: noqa: E402 (the extra is checked for before it is imported)

import copy
import shutil
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from featherweight.config import (
    DistillationConfig,
    KnowledgeDistillationLossConfig,
    QuantizationAwareTrainingConfig,
    WeightPruningConfig,
)
from featherweight.engine.core.errors import InputError, OrderError
from featherweight.training import prepare_compression
from featherweight.training.huggingface import STATE_FILE, CompressionCallback
from featherweight.training.trainers.state_file import read_state, write_state
from featherweight.utils.pytorch import load
from tests.trainers.runs import assert_same, bert, bert_configs, outcome, projection, sentences, trainer_for

EVERYTHING = {
    "gradient_accumulation_steps": 2,
    "gradient_checkpointing": True,
    "bf16": True,
    "eval_strategy": "steps",
    "eval_steps": 3,
    "save_strategy": "steps",
    "save_steps": 1,
    "save_total_limit": 5,
}


def trained(folder, confs, resume=None, model=None, **settings):
    trainer = trainer_for(model or bert(), folder, **settings)
    callback = CompressionCallback(confs).attach(trainer)
    trainer.train(resume_from_checkpoint=resume)
    return SimpleNamespace(trainer=trainer, callback=callback, folder=folder)


def batch_of(rows):
    return {name: torch.stack([row[name] for row in rows]) for name in ("input_ids", "attention_mask")}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("whole"), bert_configs(), **EVERYTHING)


def test_steps_are_the_optimizers_and_the_target_is_reached(whole):
    techniques = whole.callback.manager.techniques
    assert [(x.step, x.sparsity) for x in techniques["pruning"].pruners] == [(6, 0.5), (6, 0.5)]
    assert techniques["quantization"].simulation.step == 6
    assert sorted(x.parent.name for x in whole.folder.glob(f"*/{STATE_FILE}")) == [
        f"checkpoint-{x}" for x in range(2, 7)
    ]
    early, late = (read_state(whole.folder / f"checkpoint-{x}" / STATE_FILE)["manager"] for x in (2, 6))
    assert not torch.equal(projection(early), projection(late))


@pytest.mark.parametrize("step", [2, 4], ids=["within an epoch", "between epochs"])
def test_a_resumed_run_ends_as_the_whole_one(whole, tmp_path, step):
    moved = shutil.copytree(whole.folder / f"checkpoint-{step}", tmp_path / f"checkpoint-{step}")
    folder, resume = (tmp_path, True) if step == 2 else (tmp_path / "elsewhere", str(moved))
    resumed = trained(folder, bert_configs(), resume, bert(seed=9), **EVERYTHING)
    assert_same(outcome(whole.callback), outcome(resumed.callback))


def test_the_result_is_small_and_int8_and_the_trainers_model_stays_usable(whole, tmp_path):
    inputs, before = batch_of(sentences(3)), copy.deepcopy(outcome(whole.callback))
    result = whole.callback.result()
    layer = result.distilbert.transformer.layer[0]
    assert (layer.attention.q_lin.weight.shape, layer.ffn.lin1.weight.shape) == ((8, 16), (16, 16))
    assert result.q_config["layers"]["classifier"] == "static"
    expected = result(**inputs).logits
    assert not expected.requires_grad
    assert not torch.equal(expected, expected.bfloat16().float()), "autocast stayed on"
    torch.testing.assert_close(expected, whole.trainer.model.eval()(**inputs).logits, atol=0.1, rtol=0)

    whole.callback.save(tmp_path / "int8")
    assert torch.equal(load(tmp_path / "int8", bert())(**inputs).logits, expected)

    whole.callback.export(tmp_path / "model.onnx")
    shorter = {name: x[:, :4] for name, x in inputs.items()}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {k: x.numpy() for k, x in shorter.items()}
    )
    np.testing.assert_allclose(found, result(**shorter).logits, atol=0.05)

    assert np.isfinite(whole.trainer.evaluate()["eval_loss"])
    whole.trainer.save_model(tmp_path / "float")
    model = type(whole.trainer.model).from_pretrained(tmp_path / "float")
    later = CompressionCallback(bert_configs()).load(model, tmp_path / "float")
    assert not any(part.training for part in model.modules())
    model(**batch_of(sentences(32)))
    assert torch.equal(later.result(inputs)(**inputs).logits, expected)
    assert_same(before, outcome(whole.callback))


def language_model(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=30, initializer_range=0.2, **sizes))


@pytest.mark.parametrize("kind", ["classifier", "averaged", "language model", "smoothed labels"])
def test_accumulated_distillation_is_that_of_a_plain_loop(tmp_path, kind):
    """The trainer averages some models' batches and adds those of others, and may keep the labels from the model."""
    make = language_model if kind == "language model" else lambda seed: bert(seed=seed, dropout=0)
    rows = [x | {"labels": x["input_ids"]} if kind == "language model" else x for x in sentences(8)]
    smoothing = 0.2 if kind == "smoothed labels" else 0.0
    conf = DistillationConfig(make(5), KnowledgeDistillationLossConfig(2, loss_weights=[0.3, 0.7]))
    settings = {
        "max_steps": 1,
        "optim": "sgd",
        "max_grad_norm": 0,
        "learning_rate": 1.0,
        "gradient_accumulation_steps": 2,
    }
    model = make(0)
    if kind == "averaged":
        model.accepts_loss_kwargs = False
    trainer = trained(tmp_path, conf, model=model, rows=rows, label_smoothing_factor=smoothing, **settings).trainer
    # This classifier's loss is a mean whatever it is told, and the trainer adds the two.
    rate = 2.0 if kind == "classifier" and trainer.model_accepts_loss_kwargs else 1.0

    expected, inputs = make(0), batch_of(rows)
    labels = torch.stack([torch.as_tensor(x["labels"]) for x in rows])
    output = expected(**inputs, labels=labels)
    own = (
        torch.nn.functional.cross_entropy(output.logits, labels, label_smoothing=smoothing)
        if smoothing
        else output.loss
    )
    prepare_compression(expected, conf).callbacks.on_after_compute_loss(inputs, output, own).backward()
    torch.optim.SGD(expected.parameters(), rate).step()
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("is_overridden", "factor"), [(False, 2), (True, 1)])
def test_distillation_keeps_its_weights_on_several_ranks(tmp_path, is_overridden, factor):
    """The trainer multiplies its loss by the number of ranks, and a subclass's own compute_loss does not."""

    def own_loss(model, inputs, return_outputs=False, num_items_in_batch=None):
        return (outputs := model(**inputs)).loss, outputs

    conf = DistillationConfig(bert(seed=5), KnowledgeDistillationLossConfig(2, loss_weights=[0.3, 0.7]))
    trainer = trainer_for(model := bert(dropout=0), tmp_path, average_tokens_across_devices=True)
    if not trainer.model_accepts_loss_kwargs:
        pytest.skip("this release of transformers gives a classifier no number of items")
    if is_overridden:
        trainer.compute_loss = own_loss
    callback = CompressionCallback(conf).attach(trainer)
    callback.on_train_begin(trainer.args, trainer.state, trainer.control)
    trainer.is_in_train, inputs, labels = True, batch_of(sentences(4)), torch.tensor([0, 1, 1, 0])
    with patch.object(type(trainer.accelerator), "num_processes", 2):
        found = trainer.compute_loss(model, inputs | {"labels": labels}, num_items_in_batch=torch.tensor(8))
    output = model(**inputs, labels=labels)
    expected = callback.manager.callbacks.on_after_compute_loss(inputs, output, output.loss)
    torch.testing.assert_close(found, factor * expected)


def test_the_best_model_is_a_fully_pruned_one_with_its_own_ranges(tmp_path):
    scores = iter([9, 8, 7, 1, 3, 2, 2, 2])  # the last mask update is in the fourth step
    confs = [WeightPruningConfig(target_sparsity=0.5, start_step=1, end_step=3), QuantizationAwareTrainingConfig()]
    extras = {
        "compute_metrics": lambda _: {"score": next(scores)},
        "callbacks": [transformers.EarlyStoppingCallback(2)],
    }
    settings = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1, "max_steps": 20}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "score", "save_total_limit": 1}
    run = trained(tmp_path, confs, extras=extras, **settings, **best)
    assert (run.trainer.state.global_step, run.trainer.state.best_global_step) == (7, 5)
    assert [x.name for x in tmp_path.iterdir()] == ["checkpoint-5"]
    model = type(run.trainer.model).from_pretrained(tmp_path / "checkpoint-5")
    assert_same(outcome(run.callback), outcome(CompressionCallback(confs).load(model, tmp_path / "checkpoint-5")))
    assert run.callback.manager.techniques["pruning"].pruners[0].sparsity == pytest.approx(0.5, abs=0.005)


def test_each_run_of_model_init_is_compressed_afresh(tmp_path):
    trainer = trainer_for(None, tmp_path, extras={"model_init": lambda: bert()}, max_steps=2)
    callback = CompressionCallback(WeightPruningConfig(target_sparsity=0.5, end_step=1)).attach(trainer)
    for _ in range(2):
        trainer.train()
        assert callback.manager.model.model is trainer.model
        assert callback.manager.techniques["pruning"].pruners[0].step == 2


def newer(path):
    write_state(path, read_state(path) | {"version": 2})


@pytest.mark.parametrize(
    ("change", "confs", "message"),
    [
        (lambda path: path.unlink(), bert_configs, "has no compression state"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), bert_configs, "damaged or cut short"),
        (newer, bert_configs, "has version 2"),
        (None, lambda: bert_configs(0.25), r"pruning\[0\].target_sparsity=0.5 \(now 0.25\)"),
        (None, lambda: bert_configs()[:2], "and this run of pruning and distillation"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(whole, tmp_path, change, confs, message):
    folder = shutil.copytree(whole.folder / "checkpoint-2", tmp_path / "checkpoint-2")
    if change:
        change(folder / STATE_FILE)
    with pytest.raises(InputError, match=message):
        trained(tmp_path, confs(), True)


def test_misuse_is_named(tmp_path):
    callback = CompressionCallback(QuantizationAwareTrainingConfig())
    with pytest.raises(OrderError, match="Train first"):
        callback.export(tmp_path / "model.onnx", {})
    trainer = trainer_for(bert(), tmp_path, extras={"callbacks": [callback]})
    with pytest.raises(OrderError, match=r"attach\(trainer\)"):
        trainer.train()
    assert callback.attach(trainer).attach(trainer) is callback
    assert trainer.callback_handler.callbacks.count(callback) == 1
    with pytest.raises(InputError, match="one CompressionCallback"):
        CompressionCallback(QuantizationAwareTrainingConfig()).attach(trainer)
