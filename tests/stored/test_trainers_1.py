"""The callbacks' checkpoints at version 1. These files were written by `write`, and are never rewritten."""

import shutil
from pathlib import Path

import lightning
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from featherweight import InputError, QuantizationAwareTrainingConfig, WeightPruningConfig
from featherweight.training import huggingface
from featherweight.training import lightning as with_lightning
from featherweight.training.trainers.state_file import read_state, write_state
from tests.stored.forms import lost
from tests.stored.test_training_1 import INPUTS, network

FOLDER = Path(__file__).with_name("trainers_1")
STATE, CHECKPOINT = "compression_state.safetensors", "lightning.ckpt"


class Module(lightning.LightningModule):
    """Suits both trainers."""

    def __init__(self):
        super().__init__()
        self.net = network()

    def forward(self, x):
        return {"loss": self.net(x).square().mean()}

    def training_step(self, batch):
        return self(batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def callback(library):
    pruning = WeightPruningConfig(target_sparsity=0.5, pattern="1x1", end_step=2)
    return library.CompressionCallback([pruning, QuantizationAwareTrainingConfig()])


def fitted(epochs, checkpoint=None):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", callbacks=[callback(with_lightning)], **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(INPUTS, 8), ckpt_path=checkpoint)
    return trainer


def write(folder):
    """Works in the working directory."""
    arguments = transformers.TrainingArguments("run", max_steps=4, use_cpu=True, report_to="none")
    trainer = transformers.Trainer(Module(), arguments, train_dataset=[{"x": x} for x in INPUTS])
    callback(huggingface).attach(trainer)
    trainer.train()
    folder.mkdir()
    shutil.copy(Path("run/checkpoint-4", STATE), folder)
    save_file(trainer.model.state_dict(), folder / "model.safetensors")
    fitted(2).save_checkpoint(folder / CHECKPOINT)


def assert_finished(compression):
    assert compression.is_settled
    assert compression.result().q_config


def test_the_state_beside_a_trainers_checkpoint_is_taken_whole():
    (module := Module()).load_state_dict(load_file(FOLDER / "model.safetensors"))
    compression = callback(huggingface).load(module, FOLDER)
    assert not lost(read_state(FOLDER / STATE)["manager"], compression.manager.state_dict())
    assert_finished(compression)


def test_a_checkpoint_of_lightning_is_taken_whole_and_resumed():
    saved = torch.load(FOLDER / CHECKPOINT, weights_only=True)
    (module := Module()).load_state_dict(saved["state_dict"])
    compression = callback(with_lightning).load(module, FOLDER / CHECKPOINT)
    assert not lost(saved["featherweight"]["manager"], compression.manager.state_dict())
    trainer = fitted(3, FOLDER / CHECKPOINT)
    assert trainer.global_step == 6
    assert_finished(trainer.callbacks[0])


def test_later_versions_are_refused(tmp_path):
    write_state(tmp_path / STATE, {"version": 1000})
    torch.save({"featherweight": {"version": 1000}}, tmp_path / CHECKPOINT)
    for library, path in ((huggingface, tmp_path), (with_lightning, tmp_path / CHECKPOINT)):
        with pytest.raises(InputError, match=r"has version 1000; .* Upgrade"):
            callback(library).load(Module(), path)
