"""Each loss against its formula in NumPy, and the configs."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from featherweight.config.distillation import DistillationConfig
from featherweight.config.distillation import IntermediateLayersKnowledgeDistillationLossConfig as LayersLoss
from featherweight.config.distillation import KnowledgeDistillationLossConfig as LogitsLoss
from featherweight.config.distillation import SelfKnowledgeDistillationLossConfig as SelfLoss
from featherweight.engine.core.errors import InputError
from featherweight.training import CallBacks
from featherweight.training.distilling import DistillationCallbacks

OWN = 0.7


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


FORMULAS = {
    "CE": lambda s, t: -(softmax(t) * np.log(softmax(s))).sum(-1).mean(),
    "KL": lambda s, t: (softmax(t) * np.log(softmax(t) / softmax(s))).mean(),
    "MSE": lambda s, t: ((s - t) ** 2).mean(),
    "L1": lambda s, t: np.abs(s - t).mean(),
    "L2": lambda s, t: np.sqrt(((s - t) ** 2).sum()),
}


def arrays(*shape):
    return np.random.default_rng(0).normal(0, 2, shape)


def loss_of(criterion, student, teacher=None):
    def tensors(x):
        return {key: tensors(value) for key, value in x.items()} if isinstance(x, dict) else torch.as_tensor(x)

    conf = DistillationConfig(None if teacher is None else lambda _: tensors(teacher), criterion)
    callbacks = CallBacks([DistillationCallbacks(nn.Identity(), conf)])
    loss = callbacks.on_after_compute_loss(torch.zeros(1), tensors(student), torch.tensor(OWN))
    assert loss.shape == ()
    return loss


@pytest.mark.parametrize("shape", [(5,), (4, 5), (2, 3, 5), (2, 3, 2, 5)])
@pytest.mark.parametrize("kind", ["CE", "KL", "MSE"])
def test_logits(kind, shape):
    s, t = arrays(2, *shape)
    expected = 0.3 * OWN + 0.7 * 9 * FORMULAS[kind](s / 3, t / 3)
    assert loss_of(LogitsLoss(3, ["CE", kind], [0.3, 0.7]), s, t).item() == pytest.approx(expected)


def test_class_axis_and_several_heads():
    s, t = arrays(2, 2, 5, 3)
    expected = 0.5 * OWN + 0.5 * FORMULAS["CE"](s.swapaxes(1, 2), t.swapaxes(1, 2))
    assert loss_of(LogitsLoss(class_axis=1), s, t).item() == pytest.approx(expected)
    found = loss_of(LogitsLoss(), {"a_logits": s[0], "b_logits": s[1]}, {"b_logits": t[1], "a_logits": t[0]})
    assert found.item() == pytest.approx(0.5 * OWN + 0.5 * FORMULAS["CE"](s, t))


@pytest.mark.parametrize(("kind", "share"), [("CE", 1), ("KL", 3 / 4)])
def test_masked_classes_add_nothing(kind, share):
    s, t = arrays(2, 2, 4)
    s[:, 0] = t[:, 0] = -np.inf
    student = torch.tensor(s, requires_grad=True)
    loss = loss_of(LogitsLoss(1, ["CE", kind], [0, 1]), student, t)
    loss.backward()
    assert loss.item() == pytest.approx(share * FORMULAS[kind](s[:, 1:], t[:, 1:]))
    assert student.grad.isfinite().all()


@pytest.mark.parametrize("add", [False, True])
def test_layers(add):
    s, t = (dict(zip("abc", x, strict=True)) for x in arrays(2, 3, 4, 5))
    mappings = [[("", "a")], [("", "b"), ("", "c")], [("", lambda x: x["c"] * 2), ("", "0")]]
    expected = 0.2 * FORMULAS["L1"](s["a"], t["a"]) + 3 * FORMULAS["KL"](s["b"], t["c"])
    expected += FORMULAS["MSE"](s["c"] * 2, t["a"]) + add * OWN
    assert loss_of(LayersLoss(mappings, ["L1", "KL", "MSE"], [0.2, 3, 1], add), s, t).item() == pytest.approx(expected)
    expected = (FORMULAS["MSE"](s["a"], t["a"]) + FORMULAS["MSE"](s["b"], t["c"])) / 2
    assert loss_of(LayersLoss(mappings[:2]), s, t).item() == pytest.approx(expected)


def test_kl_takes_probabilities_as_they_are():
    s, t = arrays(2, 4, 5)
    criterion, p, q = LayersLoss([[""]], ["KL"]), softmax(s) * 1.1, softmax(t)
    assert loss_of(criterion, p, q).item() == pytest.approx((q * np.log(q / p)).mean())
    assert loss_of(criterion, s, q).item() == pytest.approx(FORMULAS["KL"](s, t))
    centred = s - s.mean(-1, keepdims=True) + 0.2  # sums to 1, but has negative values
    assert loss_of(criterion, centred, t).item() == pytest.approx(FORMULAS["KL"](s, t))


@pytest.mark.parametrize("add", [False, True])
def test_self_distillation_counts_each_group_once(add):
    a, b, c = arrays(3, 4, 5)
    groups = [[["a", "c"], ["b", "c"]], [["a", "b"]], [["b", "c"]]]
    expected = 0.5 * 4 * (FORMULAS["KL"](a / 2, c / 2) + FORMULAS["KL"](b / 2, c / 2))
    expected += 0.1 * FORMULAS["L2"](a, b) + 0.3 * 4 * FORMULAS["CE"](b / 2, c / 2) + add * OWN
    output = {key: torch.tensor(x, requires_grad=True) for key, x in zip("abc", (a, b, c), strict=True)}
    loss = loss_of(SelfLoss(groups, 2, ["KL", "L2", "CE"], [0.5, 0.1, 0.3], add), output)
    loss.backward()
    assert loss.item() == pytest.approx(expected)
    assert output["a"].grad.any() and output["c"].grad is None


@pytest.mark.parametrize(
    ("criterion", "student", "teacher", "message"),
    [
        (LogitsLoss(), arrays(4, 5), arrays(4, 6), r"\[4, 5\].*\[4, 6\]"),
        (LogitsLoss(1, ["CE", "MSE"]), arrays(4, 1), arrays(4), r"\[4, 1\].*\[4\]"),
        (LogitsLoss(), arrays(4, 1), arrays(4, 1), "use MSE"),
        (LayersLoss([[""]]), arrays(4, 2, 3), arrays(4, 3, 4), r"\[4, 2, 3\] against \[4, 3, 4\]"),
        (SelfLoss([[["a", "b"]]]), {"a": arrays(4, 2), "b": arrays(4, 3)}, None, r"\[4, 2\] against \[4, 3\]"),
        (SelfLoss([[["a", "dep"]]]), {"a": arrays(4, 2), "deep": arrays(4, 2)}, None, "nearest keys are 'deep'"),
        (SelfLoss([[["a", "b"]]]), arrays(4, 2), None, "to be a dict"),
        (LogitsLoss(), arrays(4, 2), None, "no teacher"),
        (LayersLoss(), arrays(4, 2), arrays(4, 2), "Give it layer_mappings"),
        (LayersLoss([["", "fc"]]), arrays(4, 2), arrays(4, 2), "cannot be watched"),
    ],
)
def test_what_does_not_fit_is_named(criterion, student, teacher, message):
    with pytest.raises(InputError, match=message):
        loss_of(criterion, student, teacher)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LogitsLoss(0), "temperature"),
        (lambda: LogitsLoss(loss_weights=[0.5, 0.6]), "sum to 1"),
        (lambda: LogitsLoss(loss_types=["CE", "L2"]), "'MSE'"),
        (lambda: LayersLoss(["fc"]), "student_side"),
        (lambda: LayersLoss([[("fc", 1.5)]]), "selector"),
        (lambda: LayersLoss([["fc"]], ["MSE", "L1"]), "as long as"),
        (lambda: SelfLoss([["a", "b"]]), "pairs"),
        (lambda: DistillationConfig("teacher.pt"), "teacher_model"),
        (lambda: DistillationConfig(criterion="KL"), "criterion"),
        (lambda: DistillationConfig(optimizer={"SGD": {"lr": 1}}), "learning_rate"),
        (lambda: DistillationConfig(optimizer=torch.optim.SGD), "stays in your loop"),
        (lambda: DistillationConfig(cache_teacher="yes"), "bytes"),
    ],
)
def test_bad_configs(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_configs_share_no_defaults():
    first = DistillationConfig()
    first.optimizer["SGD"]["learning_rate"] = first.criterion.loss_weights[0] = 1
    second = DistillationConfig()
    assert second.optimizer == {"SGD": {"learning_rate": 0.0001}} and second.criterion.loss_weights == [0.5, 0.5]


def test_the_configs_import_no_torch():
    code = "import sys, featherweight.config.distillation; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
