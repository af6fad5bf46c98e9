"""A small model and the documented loop, for the tests of pruning."""

import torch
from torch import nn

from featherweight.config import WeightPruningConfig
from featherweight.training import CallBacks
from featherweight.training.pruning import PruningCallbacks


def network():
    torch.manual_seed(0)
    convolution = nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*convolution, nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.Linear(64, 4), nn.Dropout(0))


def batch(step, shape=(8, 4, 4, 4)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(step))


def zeros(*tensors):
    return sum(int((x == 0).sum()) for x in tensors) / sum(x.numel() for x in tensors)


def warnings_in(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")


class Run:
    def __init__(self, model=None, inputs=batch, beside=(), **options):
        self.model, self.inputs = network() if model is None else model, inputs
        self.pruning = PruningCallbacks(self.model, WeightPruningConfig(**{"target_sparsity": 0.5} | options))
        self.callbacks, self.pruner = CallBacks([self.pruning, *beside]), self.pruning.pruners[0]
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)
        self.step = 0

    def loss(self):
        output = self.model(self.inputs(self.step))
        return (getattr(output, "logits", output).float() - 1).square().mean()

    def train(self, steps, *, before_hook=True, clears_early=False):
        for _ in range(steps):
            self.callbacks.on_step_begin(self.step)
            self.optimizer.zero_grad()
            self.loss().backward()
            if before_hook:
                self.callbacks.on_before_optimizer_step()
            self.optimizer.step()
            if clears_early:
                self.optimizer.zero_grad()
            self.callbacks.on_step_end()
            self.step += 1
        return self

    def end(self):
        self.callbacks.on_train_end()
        return self

    @property
    def zeros(self):
        return zeros(*(module.weight for module in self.pruner.modules.values()))
