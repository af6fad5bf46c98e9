import pytest
import torch
from torch import nn

from featherweight.engine.pipeline.shrink import shrink
from tests.doors.pruning_loop import Run, batch, warnings_in

COUPLED = {"pruning_type": "magnitude", "pattern": "1xchannel", "coupled": True, "pruning_scope": "local"}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.norm = nn.Conv2d(4, 16, 1), nn.BatchNorm2d(16)
        self.up, self.down, self.head = nn.Conv2d(16, 40, 3, padding=1), nn.Conv2d(40, 16, 1), nn.Linear(16, 3)

    def forward(self, x):
        x = self.norm(self.stem(x)).relu()
        return self.head((x + self.down(self.up(x).relu())).mean((2, 3)))


def widths(run):
    model = run.end().model.eval()
    small = shrink(model, batch(0))
    torch.testing.assert_close(small(batch(1)), model(batch(1)))
    return len(small.stem.weight), len(small.up.weight)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (8, 20)),
        ({"pattern": "channelx1", "pruning_type": "snip_momentum", "end_step": 2}, (8, 20)),
        ({"channel_multiple": 8, "target_sparsity": 0.57}, (8, 16)),
        ({"op_names": ["down"]}, (8, 40)),
        ({"excluded_op_names": ["stem"]}, (16, 20)),
    ],
)
def test_shrink_removes_all_that_was_pruned(options, expected):
    assert widths(Run(Residual(), **COUPLED | options).train(4)) == expected


def test_a_group_is_scored_by_all_its_slices():
    model = Residual()
    model.down.weight.data[:, 5] = 9
    model.up.weight.data[5] = 0
    masks = Run(model, example_inputs=batch(0), **COUPLED).end().pruner.masks
    assert masks["up.bias"][5]
    assert masks["up.bias"].sum() == 20


def test_without_a_call_there_are_no_groups(caplog):
    Run(Residual(), **COUPLED).end()
    assert "0.0% sparsity of a target of 50.0%: the model was never called" in warnings_in(caplog)


def test_whole_heads_are_pruned():
    from transformers import BertConfig, BertForSequenceClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 16}
    model = BertForSequenceClassification(BertConfig(vocab_size=20, **sizes))
    Run(model, lambda step: batch(step, (2, 6)).abs().long(), pattern="mha", pruning_scope="local", end_step=2).train(4)
    for layer in model.bert.encoder.layer:
        attention = layer.attention
        gone = ~attention.output.dense.weight.view(16, 4, 4).any((0, 2))
        assert gone.sum() == 2
        for part in (attention.self.query, attention.self.key, attention.self.value):
            assert torch.equal(~part.weight.view(4, -1).any(1), gone)
        assert layer.intermediate.dense.weight.all()


def test_channels_that_form_no_group_are_named_with_the_cause(caplog):
    Run(Residual(), **COUPLED).train(2)
    assert not warnings_in(caplog)
    model = Residual()
    model.spare = nn.Sequential(nn.Linear(16, 16), nn.ReLU())
    assert widths(Run(model, **COUPLED).train(2)) == (16, 20)
    assert "The outputs of stem, down are not pruned" in warnings_in(caplog)
    assert "does not reach spare.0.weight" in warnings_in(caplog)
