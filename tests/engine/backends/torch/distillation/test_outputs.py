from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch

from featherweight.engine.backends.torch.distillation.outputs import logits_in, main_tensor, select
from featherweight.engine.core.errors import InputError

LOSS, LOGITS, HIDDEN = torch.tensor(1.0), torch.ones(2, 3), torch.ones(2, 5)


@dataclass
class Result:
    hidden: torch.Tensor
    logits: torch.Tensor


@pytest.mark.parametrize(
    "output",
    [
        LOGITS,
        (LOGITS, HIDDEN),
        [LOSS, LOGITS, (HIDDEN,)],
        (LOSS[None], None, torch.ones(2).long(), LOGITS),
        {"hidden": HIDDEN, "logits": LOGITS},
        {"loss": torch.ones(2), "scores": LOGITS, "hidden": HIDDEN},
        Result(HIDDEN, LOGITS),
        namedtuple("Pair", "hidden logits")(HIDDEN, LOGITS),
    ],
)
def test_the_logits_are_found(output):
    assert main_tensor(output, "the model") is LOGITS


def test_several_heads_and_the_other_models_keys():
    assert list(logits_in({"x": HIDDEN, "start_logits": LOGITS, "end_logits": LOGITS}, "")) == [
        "start_logits",
        "end_logits",
    ]
    assert list(logits_in({"hidden": HIDDEN, "scores": LOGITS}, "", ["scores"])) == ["scores"]


@pytest.mark.parametrize(
    ("output", "key"),
    [((HIDDEN, LOGITS), "1"), ((HIDDEN, LOGITS), -1), ({"a": LOGITS}, "a"), ({3: LOGITS}, "3"), (LOGITS, "0")],
)
def test_selectors(output, key):
    assert select(output, key, "the model") is LOGITS


def test_what_is_missing_is_named():
    with pytest.raises(InputError, match=r"no item 'logit'.*'logits'"):
        select({"logits": LOGITS}, "logit", "the model")
    with pytest.raises(InputError, match=r"no item '1'.*one tensor of shape \[2, 3\]"):
        select(LOGITS, "1", "the model")
    with pytest.raises(InputError, match="other than a loss"):
        main_tensor((LOSS,), "the model")
