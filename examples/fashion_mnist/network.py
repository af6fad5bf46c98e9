"""The network: ordinary PyTorch, with nothing in it for quantization's sake."""

import torch
from torch import nn


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = convolution(width, width)
        self.second = convolution(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.second(torch.relu(self.first(x))))


class FashionNet(nn.Module):
    """Six convolutions and a linear layer. The widths are multiples of 16, which CPU kernels run without waste."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.features = nn.Sequential(
            convolution(1, width),
            nn.ReLU(),
            convolution(width, 2 * width, stride=2),
            nn.ReLU(),
            convolution(2 * width, 4 * width, stride=2),
            nn.ReLU(),
            Residual(4 * width),
            convolution(4 * width, 8 * width, stride=2),
            nn.ReLU(),
        )
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(8 * width, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.pool(self.features(images)).flatten(1))
