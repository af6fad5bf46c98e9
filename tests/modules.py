"""Small PyTorch models, each awkward in its own way, and the loop that trains them."""

import torch
import torch.nn.functional as F
from torch import nn

from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.training import prepare_compression


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        self.bn1, self.bn2, self.relu = nn.BatchNorm2d(width), nn.BatchNorm2d(width), nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x
        return self.relu(out)


class Residual(nn.Module):
    shape = (3, 12, 12)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Block(16), Block(16))
        self.head = nn.Linear(16 * 9, 10)
        with torch.no_grad():
            self.blocks[0].bn1.weight[:3] = torch.tensor([-1.0, 0.0, 0.3])

    def forward(self, x):
        x = F.avg_pool2d(self.blocks(self.stem(x)), 2)
        return self.head(x.view(x.size(0), -1))


class Mobile(nn.Module):
    """Depthwise and grouped kernels, ReLU6, a gate, uneven padding, a frozen norm and a transposed convolution."""

    shape = (6, 8, 8)

    def __init__(self):
        super().__init__()
        self.expand, self.depthwise = (
            nn.Conv2d(6, 24, 2, groups=2, padding="same"),
            nn.Conv2d(24, 24, 3, 2, 1, groups=24),
        )
        self.gate, self.up = nn.Conv2d(24, 24, 1), nn.ConvTranspose2d(48, 8, 2, stride=2)
        self.register_buffer("gain", torch.rand(24) * 8)

    def forward(self, x):
        x = self.depthwise(F.relu6(self.expand(x) * self.gain.view(1, -1, 1, 1) + 0.5, inplace=True))
        return self.up(torch.cat([x * self.gate(x.mean((2, 3), keepdim=True)).sigmoid(), x], 1))


class Functional(nn.Module):
    """Bare parameters: by keyword, transposed, sliced, computed, and under a parametrization."""

    shape = (4, 10)

    def __init__(self):
        super().__init__()
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 32, 3))
        self.kernel = nn.Parameter(torch.randn(32, 32, 3) / 10)
        self.pair, self.right = nn.Parameter(torch.randn(48, 32) / 6), nn.Parameter(torch.randn(24, 16) / 5)
        self.offset = nn.Parameter(torch.randn(16) / 10)

    def forward(self, x):
        x = F.conv1d(self.normed(x).relu(), weight=self.kernel - self.kernel.mean((1, 2), keepdim=True)).mean(2)
        x = x @ self.pair[:24].T + F.linear(x, self.pair[24:])
        return torch.addmm(self.offset, x.tanh(), self.right)


class Translator(nn.Module):
    """Self- and cross-attention, and an embedding tied to the head."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(160, 32)
        self.layer = nn.TransformerDecoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        self.head = nn.Linear(32, 160, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        states = self.embedding(tokens)
        return {"logits": self.head(self.layer(states, states.flip(1)))}


class Recurrent(nn.Module):
    shape = (5, 15)

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(15, 24, num_layers=2, bidirectional=True, batch_first=True)
        self.gru, self.cell = nn.GRU(48, 24, batch_first=True), nn.LSTMCell(24, 16)

    def forward(self, x):
        steps, (hidden, _) = self.lstm(x)
        return self.cell(self.gru(steps)[0][:, -1])[0], hidden


class Twice(nn.Module):
    """One layer at two very different scales."""

    shape = (32,)

    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(32, 32, bias=False)

    def forward(self, x):
        return self.shared(x), self.shared(x / 200)


class Branching(nn.Module):
    shape = (4, 6, 6)

    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(4, 16, 3), nn.BatchNorm2d(16)
        self.usual, self.rare, self.head = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1), nn.Conv2d(16, 8, 1)

    def forward(self, x, rare=False):
        raw = self.stem(x)
        return self.head(30 * self.rare(raw).tanh() if rare else self.usual(self.norm(raw).relu()))


class Mlp(nn.Sequential):
    shape = (32,)

    def __init__(self):
        super().__init__(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8))


AWKWARD = Residual, Mobile, Functional, Translator, Recurrent, Twice


def build(kind):
    """With BatchNorm's statistics settled, as a trained model's are."""
    torch.manual_seed(0)
    model = kind()
    with torch.no_grad():
        for seed in range(30 * any(isinstance(part, nn.BatchNorm2d) for part in model.modules())):
            model(batch(kind, seed))
    return model.eval()


def batch(kind, seed=0, rows=16):
    generator = torch.Generator().manual_seed(seed)
    if kind is Translator:
        return torch.randint(160, (rows, 7), generator=generator)
    return torch.randn(rows, *kind.shape, generator=generator)


def loss_of(outputs):
    return sum(output.float().square().mean() for output in tensors_in(outputs))


def train(model, callbacks, batches, optimizer=None):
    """By default the weights stay as they are, so that the float model is the reference."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0)
    for index, inputs in enumerate(batches):
        callbacks.on_step_begin(index)
        optimizer.zero_grad()
        loss_of(Call.of(inputs)(model)).backward()
        callbacks.on_before_optimizer_step()
        optimizer.step()
        callbacks.on_step_end()


def prepared(kind, steps=4, **settings):
    manager = prepare_compression(build(kind), QuantizationAwareTrainingConfig(**settings))
    manager.callbacks.on_train_begin()
    train(manager.model, manager.callbacks, [batch(kind, seed, rows=32) for seed in range(steps)])
    return manager


def finished(kind, **settings):
    manager = prepared(kind, **settings)
    manager.callbacks.on_train_end()
    return manager


def answers(model, *args, **kwargs):
    with torch.no_grad():
        return list(tensors_in(model.eval()(*args, **kwargs)))


def sqnr(expected, found):
    """In dB, of the worst output."""
    pairs = [(torch.as_tensor(x).double(), torch.as_tensor(y).double()) for x, y in zip(expected, found, strict=True)]
    return min(10 * torch.log10(x.square().sum() / (x - y).square().sum()).item() for x, y in pairs)


def kernel_calls(model, *args):
    """How many oneDNN integer kernels one call runs."""
    with torch.no_grad(), _Counting() as counting:
        model(*args)
    return counting.calls


class _Counting(torch.utils._python_dispatch.TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls += str(function).startswith("onednn.") and "pointwise" in str(function)
        return function(*args, **kwargs or {})
