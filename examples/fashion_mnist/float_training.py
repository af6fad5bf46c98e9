"""Trains the float network, and keeps it in a safetensors checkpoint."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from examples.fashion_mnist.data import FashionMnist, Split
from examples.fashion_mnist.network import FashionNet

EPOCHS = 8
PEAK_RATE = 0.15


def load_or_train(checkpoint: Path, data: FashionMnist, epochs: int = EPOCHS) -> FashionNet:
    """A new module in eval mode with the checkpoint's weights. An existing checkpoint is only read."""
    if not checkpoint.exists():
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        save_file(train(data, epochs).state_dict(), checkpoint)
    network = FashionNet()
    network.load_state_dict(load_file(checkpoint))
    return network.eval()


def train(data: FashionMnist, epochs: int, seed: int = 0) -> FashionNet:
    torch.manual_seed(seed)
    network, batches = FashionNet(), data.train.shuffled(seed)
    optimizer = sgd(network, PEAK_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, PEAK_RATE, epochs * len(batches), anneal_strategy="linear", cycle_momentum=False
    )
    for epoch in range(epochs):
        network.train()
        for images, labels in batches:
            optimizer.zero_grad()
            loss_of(network(mirror_some(images)), labels).backward()
            optimizer.step()
            schedule.step()
        print(
            f"Float epoch {epoch + 1} of {epochs}: {accuracy(network, data.validation):.2f}% on validation", flush=True
        )
    return network


def sgd(model: nn.Module, rate: float) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), rate, momentum=0.9, nesterov=True, weight_decay=5e-4)


def loss_of(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)


def mirror_some(images: torch.Tensor) -> torch.Tensor:
    """Flips half of the images from left to right: the only augmentation."""
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(-1), images)


@torch.no_grad()
def accuracy(model: nn.Module, split: Split) -> float:
    """Top-1 accuracy in percent. Leaves the model in eval mode."""
    model.eval()
    answers = torch.cat([model(images).argmax(1) for images in split.images.split(250)])
    return 100 * int((answers == split.labels).sum()) / len(split)
