from collections import UserDict
from dataclasses import dataclass

import torch

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.model import TorchModel
from featherweight.engine.backends.torch.samples import Calls, kept
from featherweight.engine.core.target import resolve_target


@dataclass(frozen=True)
class Batch:
    rows: torch.Tensor
    extras: UserDict
    name: str = "batch"


def test_a_kept_call_shares_no_tensor_with_the_loader_whatever_holds_it():
    call = Call((Batch(torch.zeros(2), UserDict(mask=torch.ones(2))), torch.full((2,), 2.0)), {"log": []})
    copy = kept(call)
    for tensor in call.tensors:
        tensor.fill_(9)
    assert [x.tolist() for x in copy.tensors] == [[0, 0], [1, 1], [2, 2]]
    assert (type(copy.args[0].extras), copy.args[0].name) == (UserDict, "batch")
    assert copy.kwargs["log"] is not call.kwargs["log"]


class Masked(torch.nn.Linear):
    def forward(self, states, attention_mask=None):
        return super().forward(states)


def test_calibration_gets_the_mask_by_position_and_by_keyword():
    states, mask = torch.ones(1, 3, 4), torch.tensor([[1, 1, 0]])
    calls = Calls([Call((states, mask)), Call((states,), {"attention_mask": mask})])
    found = TorchModel(Masked(4, 4), calls, resolve_target(None), None).stream([], [calls.read([0]), calls.read([1])])
    assert [x["attention_mask"].tolist() for x in found] == [[[1, 1, 0]]] * 2
