import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.pipeline.shrink import shrink


class Net(nn.Module):
    """Layers by name, and a function of the module and its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


@torch.no_grad()
def prune(layer, rows, bias=None):
    layer.weight[rows] = 0
    if bias is not None:
        layer.bias[rows] = bias


@torch.no_grad()
def zero_units(model, groups, units):
    for group in groups:
        for part in group.slices:
            indices = torch.from_numpy(part.indices[units].ravel())
            model.get_parameter(part.parameter).index_fill_(part.axis, indices, 0)


@torch.no_grad()
def outputs(model, inputs):
    return list(tensors_in(Call.of(inputs)(model)))


def assert_same(first, second, inputs):
    torch.testing.assert_close(outputs(first, inputs), outputs(second, inputs), rtol=1e-4, atol=1e-5)


def checked(model, example, other=None):
    """Shrinks it, and compares the two on inputs that shrink has not seen."""
    small = shrink(model.eval(), example)
    assert_same(model, small, 3 * torch.randn(5, *example.shape[1:]) if other is None else other)
    return small


def reasons(small):
    return " ".join(x.reason for x in small.shrink_report.stayed)
