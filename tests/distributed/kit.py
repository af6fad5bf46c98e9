"""What the scenarios share. They run in the two processes that torchrun starts, each on data of its own."""

import logging
import os
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from featherweight.config import (
    DistillationConfig,
    IntermediateLayersKnowledgeDistillationLossConfig,
    QuantizationAwareTrainingConfig,
    WeightPruningConfig,
)

RANK = int(os.environ.get("RANK", 0))
FOLDER = Path(os.environ.get("SHARED_FOLDER", "."))


class Net(nn.Module):
    def __init__(self, width=8, seed=None, norm=nn.BatchNorm2d):
        """Without a seed, each rank starts with other weights."""
        super().__init__()
        torch.manual_seed(RANK if seed is None else seed)
        self.conv, self.norm = nn.Conv2d(4, width, 3, padding=1), norm(width)
        self.fc1, self.fc2, self.head = nn.Linear(width, 16), nn.Linear(16, 16), nn.Linear(16, 4)

    def forward(self, x):
        return self.head(self.hidden(self.norm(self.conv(x)).relu().mean((2, 3))))

    def hidden(self, x):
        return self.fc2(self.fc1(x).relu()).relu()


def batch(step, rank=RANK):
    """Rank 1's inputs are three times as large, so that ranges of its own would show."""
    inputs = torch.randn(8, 4, 3, 3, generator=torch.Generator().manual_seed(2 * step + rank)) * (1 + 2 * rank)
    return inputs, inputs.mean((2, 3)).argmax(1)


def pruning(**options):
    return WeightPruningConfig(**{"target_sparsity": 0.5, "pattern": "1x1", "end_step": 4} | options)


def distillation(teacher=None, layer="conv", **options):
    criterion = IntermediateLayersKnowledgeDistillationLossConfig([[layer]], add_origin_loss=True)
    optimizer = {"Adam": {"learning_rate": 0.01}}
    return DistillationConfig(teacher or Net(12, seed=7), criterion, optimizer, **options)


def all_three(cache_teacher=True):
    learned = QuantizationAwareTrainingConfig(range_method="learned", op_name_dict={"fc1": {"weight": {"bits": 4}}})
    return [pruning(), distillation(cache_teacher=cache_teacher), learned]


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.02, momentum=0.5)


def train(model, hooks, steps, optimizer=None, *, parts=1, no_sync=False, calls="all", data=batch):
    """`calls` is "all" for the documented loop, "steps" for no optimizer hook, "each" for one per batch, or "none"."""
    optimizer = optimizer or sgd(model)
    for step in range(steps) if isinstance(steps, int) else steps:
        for part in range(parts):
            (inputs, labels), is_last = data(step * parts + part), part == parts - 1
            calls == "none" or hooks.on_step_begin(step)
            with model.no_sync() if no_sync and not is_last else nullcontext():
                output = model(inputs)
                loss = F.cross_entropy(output, labels)
                (hooks.on_after_compute_loss(inputs, output, loss) if hooks else loss).backward()
            if calls == "each" or (calls == "all" and is_last):
                hooks.on_before_optimizer_step()
            if is_last:
                optimizer.step()
                optimizer.zero_grad()
            calls == "none" or hooks.on_step_end()


def of_both(value):
    found = [None, None]
    dist.all_gather_object(found, value)
    return found


def assert_equal(first, second, path="value"):
    if isinstance(first, dict | list | tuple):
        keys = list(first) if isinstance(first, dict) else range(len(first))
        assert len(first) == len(second), path
        for key in keys:
            assert_equal(first[key], second[key], f"{path}/{key}")
    else:
        assert torch.equal(first, second) if torch.is_tensor(first) else first == second, path


def assert_alike(value):
    """To the last bit, on both ranks."""
    assert_equal(*of_both(value))


def weights(model):
    return {name: x.detach().clone() for name, x in model.named_parameters()}


class Collectives(TorchDispatchMode):
    """Counts those that Python code starts. The wrapper's own, in the backward pass, are not among them."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "c10d" and torch._C._current_graph_task_id() == -1:
            self.counts[function.__name__] += 1
        return function(*args, **kwargs or {})


@contextmanager
def logged_warnings():
    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("featherweight").addHandler(handler)
    try:
        yield messages
    finally:
        logging.getLogger("featherweight").removeHandler(handler)
