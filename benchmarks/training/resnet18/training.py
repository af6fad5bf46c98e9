"""Training steps, in float and with quantization."""

from __future__ import annotations

import torch
from torch import nn

from benchmarks.training.resnet18.images import Batch, Images
from benchmarks.training.resnet18.network import pretrained
from featherweight.config import QuantizationAwareTrainingConfig, WeightPruningConfig
from featherweight.training import CompressionManager, prepare_compression

RATE = 1e-5  # the weights are already trained, and a few hundred images could only spoil them
BRIEF_BATCH = 8


def optimizer_for(model: nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), RATE, momentum=0.9)


class FloatTrainer:
    def __init__(self) -> None:
        self.model = pretrained().train()
        self.optimizer = optimizer_for(self.model)

    def step(self, batch: Batch) -> None:
        images, labels = batch
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(images), labels).backward()
        self.optimizer.step()


class HookedTrainer:
    def __init__(self, config: QuantizationAwareTrainingConfig | WeightPruningConfig) -> None:
        self.manager = prepare_compression(pretrained().train(), config)
        self.manager.callbacks.on_train_begin()
        self.optimizer = optimizer_for(self.manager.model)
        self.steps = 0

    def step(self, batch: Batch) -> None:
        (images, labels), callbacks = batch, self.manager.callbacks
        callbacks.on_step_begin(self.steps)
        self.optimizer.zero_grad()
        logits = self.manager.model(images)
        callbacks.on_after_compute_loss(images, logits, nn.functional.cross_entropy(logits, labels)).backward()
        callbacks.on_before_optimizer_step()
        self.optimizer.step()
        callbacks.on_after_optimizer_step()
        callbacks.on_step_end()
        self.steps += 1


def train_briefly(images: Images, steps: int, range_method: str) -> CompressionManager:
    """Ends with the model converted."""
    # Batches this small would replace BatchNorm's statistics with noisier ones.
    trainer = HookedTrainer(QuantizationAwareTrainingConfig(range_method=range_method, freeze_batchnorm_after=0))
    for step in range(steps):
        trainer.step(images.batch(BRIEF_BATCH, step * BRIEF_BATCH))
    trainer.manager.callbacks.on_train_end()
    trainer.manager.model.eval()
    return trainer.manager
