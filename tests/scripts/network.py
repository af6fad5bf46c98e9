"""The network and the loops that the PyTorch scripts share."""

import bars
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.conv = nn.Conv2d(1, width, 3, padding=1)
        self.bn = nn.BatchNorm2d(width)
        self.relu = nn.ReLU()
        self.fc1 = nn.Linear(width * 64, 32)
        self.fc2 = nn.Linear(32, 4)

    def forward(self, x):
        x = self.relu(self.bn(self.conv(x)))
        x = x.reshape(x.size(0), -1)
        return self.fc2(torch.relu(self.fc1(x)))


def loader(split, shuffle=False):
    return DataLoader(TensorDataset(*map(torch.from_numpy, split)), batch_size=32, shuffle=shuffle)


def trained(epochs=2):
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(epochs):
        for images, labels in loader(bars.TRAIN):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return model.eval()


@torch.no_grad()
def predict(model, split=bars.TEST):
    model.eval()
    return model(torch.from_numpy(split[0]))


def accuracy(model, split=bars.TEST):
    return (predict(model, split).argmax(1) == torch.from_numpy(split[1])).float().mean().item()


def operators(model):
    """The names of the operators that one forward pass runs."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        predict(model)
    return sorted({event.name for event in profile.events()})
