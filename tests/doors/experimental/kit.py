"""A small task, and configs for it."""

import textwrap

import torch
from torch import nn

MODEL = "model: {name: net, framework: pytorch}\n"
DUMMY = "{batch_size: 4, dataset: {dummy: {shape: [16, 16], low: 0, high: 1}}}"


class Net(nn.Module):
    def __init__(self, width=32, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.fc1, self.fc2, self.head = nn.Linear(16, width), nn.Linear(width, width), nn.Linear(width, 4)

    def forward(self, x):
        return self.head(self.fc2(self.fc1(x).relu()).relu())


def task(rows=256, seed=0):
    """The label is the place of the largest of the first four inputs."""
    inputs = torch.randn(rows, 16, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs[:, :4].argmax(1)


def batches(rows=256, size=32, seed=0):
    inputs, labels = task(rows, seed)
    return list(zip(inputs.split(size), labels.split(size), strict=True))


def accuracy(model):
    inputs, labels = task(seed=1)
    with torch.no_grad():
        return float((model(inputs).argmax(1) == labels).float().mean())


def train(model, hooks=None, epochs=1, each_epoch=lambda epoch: None):
    """A loop with the hooks that older scripts call, under their older names."""
    optimizer = torch.optim.SGD(model.parameters(), 0.2, momentum=0.5)
    for epoch in range(epochs):
        hooks and hooks.on_epoch_begin(epoch)
        for step, (inputs, labels) in enumerate(batches()):
            hooks and hooks.on_batch_begin(step)
            optimizer.zero_grad()
            output = model(inputs)
            loss = nn.functional.cross_entropy(output, labels)
            (hooks.on_after_compute_loss(inputs, output, loss) if hooks else loss).backward()
            optimizer.step()
            hooks and hooks.on_batch_end()
        hooks and hooks.on_epoch_end()
        each_epoch(epoch)
    return model


def trained(width=32):
    return train(Net(width), epochs=8)


def written(folder, text, head=MODEL, name="conf.yaml"):
    (folder / name).write_text(head + textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return str(folder / name)
