import pytest
import torch
import torch.nn.functional as F

from featherweight.experimental import Distillation, common
from featherweight.experimental.common.criterion import (
    PyTorchIntermediateLayersKnowledgeDistillationLoss,
    PyTorchKnowledgeDistillationLoss,
    PyTorchSelfKnowledgeDistillationLoss,
)
from tests.doors.experimental.kit import DUMMY, Net, accuracy, batches, task, train, trained, written


def distillation(conf=None, teacher=None):
    distiller = Distillation(conf)
    distiller.student_model, distiller.teacher_model = common.Model(Net(16, seed=1)), teacher or Net()
    return distiller


def test_a_student_learns_from_the_teacher_alone(tmp_path):
    text = """
    distillation:
      train:
        end_epoch: 12
        optimizer: {Adam: {learning_rate: 1e-2}}
        criterion: {KnowledgeDistillationLoss: {temperature: 2.0, loss_types: [CE, KL], loss_weights: [0, 1]}}
    """
    distiller = distillation(written(tmp_path, text), teacher := trained())
    distiller.train_dataloader, before = [x for x, _ in batches()], accuracy(teacher)
    assert distiller.fit() is distiller.model is distiller.student_model
    assert accuracy(distiller.model) > 0.8
    assert (accuracy(distiller.teacher_model), repr(distiller)) == (before, "Distillation")


def test_a_file_alone_matches_layers_and_evaluates(tmp_path):
    text = f"""
    distillation:
      train:
        epoch: 3
        dataloader: {DUMMY}
        optimizer: {{SGD: {{learning_rate: 0.3}}}}
        criterion:
          IntermediateLayersKnowledgeDistillationLoss: {{layer_mappings: [[fc2], [fc1, fc2]], add_origin_loss: true}}
    evaluation: {{accuracy: {{dataloader: {DUMMY}}}}}
    """
    distiller = distillation(written(tmp_path, text))
    distiller()
    assert distiller.best_score == 1
    assert not any(x._forward_hooks for x in (*distiller.model.modules(), *distiller.teacher_model.modules()))


@pytest.mark.parametrize(
    ("text", "scores", "best"),
    [
        ("", [0.2, 0.9, float("nan"), 0.5], 1),
        ("", [1, 1, 1, 1], 3),
        ("tuning: {accuracy_criterion: {higher_is_better: false}}", [3, 2, 1, 2], 2),
        ("distillation: {train: {frequency: 3}}", [0.9, 0.1], 0),
    ],
)
def test_the_best_epoch_is_returned(tmp_path, text, scores, best):
    distiller, weights = distillation(written(tmp_path, text)), []

    def evaluate(model):
        assert model.training
        weights.append(model.eval().fc1.weight.clone())
        return scores[len(weights) - 1]

    distiller.train_func, distiller.eval_func = lambda model: train(model, distiller, 4), evaluate
    assert torch.equal(distiller().fc1.weight, weights[best])
    assert (len(weights), distiller.best_score) == (len(scores), scores[best])


def test_a_criterion_object_gives_one_loss_by_hook_and_by_call():
    distiller, (inputs, labels) = distillation(), task(8)
    distiller.criterion = PyTorchKnowledgeDistillationLoss(temperature=2, loss_weights=[0.25, 0.75])
    distiller.prepare()
    output, taught = distiller.model(inputs), distiller.teacher_model(inputs)
    own = F.cross_entropy(output, labels)
    expected = 0.25 * own + 0.75 * 4 * F.cross_entropy(output / 2, (taught / 2).softmax(1))
    torch.testing.assert_close(distiller.on_after_compute_loss(inputs, output, own), expected)
    distiller.criterion.teacher_model_forward(inputs)
    torch.testing.assert_close(distiller.criterion(output, labels), expected)
    distiller.on_post_forward(None, teacher_output=taught)
    torch.testing.assert_close(distiller.criterion(output, labels), expected)


def test_the_other_criteria():
    distiller, inputs = distillation(), task(8)[0]
    distiller.criterion = PyTorchIntermediateLayersKnowledgeDistillationLoss([["head"]], ["L1"])
    distiller.on_step_begin(0)
    output = distiller.model(inputs)
    loss = distiller.on_after_compute_loss(inputs, output, None)
    torch.testing.assert_close(loss, F.l1_loss(output, distiller.teacher_model(inputs)))
    distiller.teacher_model, distiller.criterion = None, PyTorchSelfKnowledgeDistillationLoss([[["a", "b"]]], 1, ["L2"])
    assert distiller.on_after_compute_loss(inputs, {"a": torch.ones(4), "b": torch.zeros(4)}, None) == 2


def test_the_files_criterion_and_optimizer_can_be_adjusted_and_replaced():
    distiller, losses = distillation(), []
    distiller.train_dataloader = batches(8)
    distiller.register_hook("on_after_compute_loss", lambda input, output, loss: losses.append(loss.item()))
    distiller.criterion.loss_weights, distiller.optimizer.param_groups[0]["lr"] = [1, 0], 0
    assert torch.equal(distiller().fc1.weight, Net(16, seed=1).fc1.weight)
    assert losses == [pytest.approx(F.cross_entropy(distiller.model(task(8)[0]), task(8)[1]).item())]
    distiller.create_criterion(), distiller.create_optimizer()
    distiller.optimizer = torch.optim.SGD(distiller.model.head.parameters(), 1)
    student = distiller()
    assert torch.equal(student.fc1.weight, Net(16, seed=1).fc1.weight)
    assert not torch.equal(student.head.weight, Net(16, seed=1).head.weight)


def test_what_cannot_distil_is_refused(tmp_path):
    distiller = distillation(written(tmp_path, "distillation: {train: {criterion: {CrossEntropyLoss: }}}"))
    with pytest.raises(RuntimeError, match=r"line 2: .*CrossEntropyLoss distils nothing"):
        distiller()
    distiller = distillation()
    with pytest.raises(AssertionError, match="Expected criterion"):
        distiller.criterion = torch.nn.CrossEntropyLoss()
    distiller.teacher_model = None
    with pytest.raises(AssertionError, match="Set its `teacher_model`"):
        distiller()
    with pytest.raises(RuntimeError, match="in no run"):
        PyTorchKnowledgeDistillationLoss()(torch.ones(1, 2))
