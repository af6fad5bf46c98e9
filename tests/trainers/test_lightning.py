"""The callback inside a real Lightning trainer."""

# ruff: noqa: E402 (the extra is checked for before it is imported)

import importlib
import sys

import numpy as np
import onnxruntime
import pytest

torch = pytest.importorskip("torch")
pl = pytest.importorskip("lightning.pytorch")

import torch.nn.functional as F

from featherweight.config import DistillationConfig, WeightPruningConfig
from featherweight.engine.core.errors import InputError
from featherweight.training import prepare_compression
from featherweight.training.lightning import CompressionCallback
from tests.trainers.runs import (
    assert_same,
    lightning_trainer,
    lit_class,
    network,
    network_configs,
    outcome,
    points,
    projection,
)

Lit = lit_class(pl)
pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


def fitted(folder, model, callback, *others, resume=None, loader=None, library=pl, **settings):
    trainer = lightning_trainer(library, folder, [callback, *others], **settings)
    trainer.fit(model, loader or points(), points(shuffle=False), ckpt_path=resume, weights_only=True)
    return trainer


@pytest.mark.parametrize(
    ("package", "child", "precision"), [("lightning.pytorch", "", "bf16-mixed"), ("pytorch_lightning", "net", "32")]
)
def test_a_resumed_run_ends_as_the_whole_one(tmp_path, package, child, precision):
    library = pytest.importorskip(package)
    door = importlib.import_module(f"featherweight.training.{package.partition('.')[0]}")

    def run(resume=None):
        callback = door.CompressionCallback(network_configs("1" if child else "net.1"), module=child)
        saver = library.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
        settings = {"accumulate_grad_batches": 2, "precision": precision, "library": library}
        fitted(tmp_path, lit_class(library)(), callback, saver, resume=resume, **settings)
        return callback

    whole = run()
    (pruner,) = whole.manager.techniques["pruning"].pruners
    assert (pruner.step, pruner.sparsity, whole.manager.techniques["quantization"].simulation.step) == (6, 0.5, 6)
    first = torch.load(tmp_path / "epoch=0.ckpt", weights_only=True)["featherweight"]["manager"]
    assert not torch.equal(projection(first), projection(whole.manager.state_dict()))
    for epoch in (0, 2):
        assert_same(outcome(whole), outcome(run(tmp_path / f"epoch={epoch}.ckpt")))


def test_the_best_checkpoint_is_a_fully_pruned_one_and_gives_the_result(tmp_path):
    scores = iter([9.0, 8.0, 7.0, 1.0, 3.0, 2.0, 2.0, 2.0])  # the last mask update is in the fourth step

    class Scored(Lit):
        def on_validation_epoch_end(self):
            self.log("score", next(scores))

    model, callback = Scored(), CompressionCallback(network_configs("net.1"))
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", "score", mode="max")
    stopper = pl.callbacks.EarlyStopping("score", patience=2, mode="max")
    trainer = fitted(
        tmp_path, model, callback, saver, stopper, loader=points(16), max_epochs=20, num_sanity_val_steps=0
    )
    assert (trainer.global_step, [x.name for x in tmp_path.iterdir()]) == (7, ["step=5.ckpt"])

    trainer.validate(model, points(shuffle=False), ckpt_path="best", verbose=False)
    assert callback.manager.techniques["quantization"].simulation.step == 5
    result, inputs = callback.result(), points().dataset.tensors[0]
    assert (result.net[0].weight.shape, result.q_config["layers"]["net.0"]) == ((8, 8), "static")
    callback.export(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": inputs[:5].numpy()})
    np.testing.assert_allclose(found, result(inputs[:5]), atol=1e-4)

    path = saver.best_model_path
    later = CompressionCallback(network_configs("net.1")[::2]).load(Scored.load_from_checkpoint(path), path)
    assert torch.equal(later.result(inputs)(inputs), result(inputs))


class InDict(Lit):
    def training_step(self, batch, index):
        return {"loss": F.cross_entropy(self(x=batch[0]), batch[1])}


class ByHand(Lit):
    automatic_optimization, compression = False, None

    def training_step(self, batch, index):
        output = self(batch[0])
        loss = F.cross_entropy(output, batch[1])
        self.manual_backward((self.compression.distill(batch[0], output, loss) if self.compression else loss) / 4)
        if index == 3:
            self.optimizers().step()


@pytest.mark.parametrize("kind", [Lit, InDict, ByHand])
def test_accumulated_distillation_is_that_of_a_plain_loop(tmp_path, kind):
    teacher = network(seed=5).eval()
    conf = DistillationConfig(lambda x: teacher(x))
    model, callback = kind(dropout=0), CompressionCallback(conf)
    model.compression = callback
    fitted(tmp_path, model, callback, max_epochs=1, accumulate_grad_batches=1 if kind is ByHand else 4)

    expected, (inputs, labels) = Lit(dropout=0), points().dataset.tensors
    output = expected(inputs)
    hooks = prepare_compression(expected, conf).callbacks
    hooks.on_after_compute_loss(inputs, output, F.cross_entropy(output, labels)).backward()
    expected.configure_optimizers().step()
    torch.testing.assert_close(callback.result().state_dict(), expected.state_dict())


def test_the_tuner_leaves_no_trace_and_a_second_fit_goes_on(tmp_path):
    model, callback = Lit(), CompressionCallback(WeightPruningConfig(target_sparsity=0.5, end_step=6))
    trainer = lightning_trainer(pl, tmp_path, [callback], max_epochs=1)
    pl.tuner.Tuner(trainer).lr_find(model, points(), num_training=3, update_attr=False)
    for epochs in (1, 2):
        trainer.fit_loop.max_epochs = epochs
        trainer.fit(model, points())
        assert callback.manager.techniques["pruning"].pruners[0].step == 4 * epochs
    assert (model.net[0].weight == 0).float().mean() == 0.5


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    for name, callback in ("ours", CompressionCallback(network_configs("net.1"))), ("plain", pl.Callback()):
        fitted(tmp_path, Lit(), callback, max_epochs=1).save_checkpoint(tmp_path / f"{name}.ckpt", weights_only=False)
    for name, message in (
        ("ours", r"target_sparsity=0.5 \(now 0.25\)"),
        ("plain", "plain.ckpt has no compression state"),
    ):
        callback = CompressionCallback(network_configs("net.1", target=0.25))
        with pytest.raises(InputError, match=message):
            fitted(tmp_path, Lit(), callback, resume=tmp_path / f"{name}.ckpt")


class PastForward(Lit):
    def training_step(self, batch, index):
        return F.cross_entropy(self.net(batch[0]), batch[1])


@pytest.mark.parametrize(
    ("kind", "child", "message"),
    [(PastForward, "", "called it 0 times"), (ByHand, "", "optimizes by hand"), (Lit, "nett", "such as 'net'")],
)
def test_a_step_that_cannot_be_distilled_is_named(tmp_path, kind, child, message):
    with pytest.raises(InputError, match=message):
        fitted(tmp_path, kind(), CompressionCallback(DistillationConfig(network(seed=5)), module=child))


def test_coupled_pruning_that_cannot_see_the_model_stops_at_once(tmp_path):
    with pytest.raises(InputError, match=r"must see a call of self\(...\)"):
        fitted(tmp_path, PastForward(), CompressionCallback(network_configs()[0]))


@pytest.mark.parametrize(
    ("door", "package", "extra"),
    [("lightning",) * 3, ("pytorch_lightning", "pytorch_lightning", "lightning"), ("huggingface", "accelerate", "hf")],
)
def test_a_missing_extra_gives_the_command(monkeypatch, door, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"featherweight.training.{door}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"needs {package}\. .*featherweight\[{extra}\].* pip install "):
        importlib.import_module(f"featherweight.training.{door}")
