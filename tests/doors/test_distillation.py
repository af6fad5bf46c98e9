"""Distillation in training loops."""

import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.config.distillation import DistillationConfig
from featherweight.config.distillation import IntermediateLayersKnowledgeDistillationLossConfig as LayersLoss
from featherweight.config.distillation import KnowledgeDistillationLossConfig as LogitsLoss
from featherweight.engine.core.errors import InputError
from featherweight.model import Model
from featherweight.training import CallBacks
from featherweight.training.distilling import DistillationCallbacks
from featherweight.training.quantizing import AwareTraining

ADAM = {"Adam": {"learning_rate": 0.02}}
IMAGES = torch.randn(8, 2, 6, 6, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(8) % 3


def convnet(width=4, seed=0):
    torch.manual_seed(seed)
    block = nn.Conv2d(2, width, 3), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
    return nn.Sequential(*block, nn.Conv2d(width, 4, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(16, 3))


def distil(student, teacher, criterion=None, **options):
    return CallBacks([DistillationCallbacks(student, DistillationConfig(teacher, criterion, **options))])


def loss_of(callbacks, student, inputs=IMAGES, **given):
    output = student(inputs)
    return callbacks.on_after_compute_loss(inputs, output, F.cross_entropy(output, LABELS), **given)


def train(callbacks, student, steps, *, rate=0.05, hooks=True):
    optimizer, losses = torch.optim.SGD(student.parameters(), rate), []
    for step in range(steps):
        if hooks:
            callbacks.on_step_begin(step)
        optimizer.zero_grad()
        loss = loss_of(callbacks, student)
        loss.backward()
        optimizer.step()
        if hooks:
            callbacks.on_step_end()
        losses.append(loss.item())
    return losses


def hooks_on(*models):
    return sum(len(x._forward_hooks) + len(x._forward_pre_hooks) for model in models for x in model.modules())


def projections(callbacks):
    return [x["parameters"] for x in callbacks.callbacks_list[0].state_dict()["projections"]["maps"].values()]


def count_runs(model):
    runs = []
    model.register_forward_pre_hook(lambda *_: runs.append(1))
    return runs


@pytest.mark.parametrize("criterion", [LogitsLoss(loss_weights=[0, 1]), LayersLoss([["1"], [""]])])
def test_the_student_learns_and_nothing_else_changes(criterion):
    student, teacher = convnet(), convnet(6, 1)
    teacher[3].eval().requires_grad_(False)
    before, keys = copy.deepcopy(teacher), list(student.state_dict())
    callbacks, random = distil(student, Model(teacher), criterion), torch.get_rng_state()
    losses = train(callbacks, student, 10)
    callbacks.on_train_end()
    assert losses[-1] < losses[0] and repr(callbacks.callbacks_list) == "[Distillation Callbacks]"
    torch.testing.assert_close(teacher.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [x.training for x in teacher.modules()] == [x.training for x in before.modules()]
    assert [(x.requires_grad, x.grad) for x in teacher.parameters()] == [
        (x.requires_grad, None) for x in before.parameters()
    ]
    assert list(student.state_dict()) == keys and hooks_on(student, teacher) == 0
    assert torch.equal(random, torch.get_rng_state())


class Twice(nn.Module):
    """Calls one layer twice, and overwrites its output, which is a view."""

    def __init__(self, seed, reentrant=None):
        super().__init__()
        torch.manual_seed(seed)
        self.first, self.shared, self.last = nn.Linear(6, 5), nn.Linear(5, 5), nn.Linear(60, 3)
        self.reentrant = reentrant

    def block(self, x):
        return self.shared(x).relu_()

    def forward(self, x):
        x = self.first(x.flatten(1, 2))
        for _ in range(2):
            x = self.block(x) if self.reentrant is None else checkpoint(self.block, x, use_reentrant=self.reentrant)
        return self.last(x.flatten(1))

    def features(self, x):
        one = self.shared(self.first(x.flatten(1, 2)))
        return torch.stack([one, self.shared(one.relu())])


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize("selector", [None, torch.tanh])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_features_and_their_gradients_are_exact(reentrant, selector, add):
    student, plain, teacher = Twice(0, reentrant), Twice(0), Twice(1)
    callbacks = distil(student, teacher, LayersLoss([[("shared", selector)]], add_origin_loss=add))
    change = selector or torch.clone
    for _ in range(2):
        expected = F.mse_loss(change(plain.features(IMAGES)), change(teacher.features(IMAGES)).detach())
        expected = expected + add * F.cross_entropy(plain(IMAGES), LABELS)
        loss = loss_of(callbacks, student)
        torch.testing.assert_close(loss, expected)
        (3 * loss).backward()
        (3 * expected).backward()
    for name in ("first", "shared"):
        torch.testing.assert_close(getattr(student, name).weight.grad, getattr(plain, name).weight.grad)


def test_other_passes_do_not_mix_in():
    student, teacher = Twice(0), Twice(1)
    callbacks = distil(student, teacher, LayersLoss([["shared"]]))
    expected = loss_of(callbacks, student)
    student(IMAGES + 1)
    output, _ = student(IMAGES), student(IMAGES + 2)
    with torch.no_grad():
        student(IMAGES + 3)
    found = callbacks.on_after_compute_loss(IMAGES, output, None)
    assert found == expected and found.requires_grad
    student.forward(IMAGES + 1)
    assert loss_of(callbacks, student.forward) == expected
    with torch.inference_mode():
        assert loss_of(callbacks, student).item() == pytest.approx(expected.item())


@pytest.mark.parametrize("hooks", [True, False])
def test_projections_are_trained(hooks):
    student = convnet()
    callbacks = distil(student, convnet(6, 1), LayersLoss([["0"]]), optimizer=ADAM)
    loss_of(callbacks, student, IMAGES[:, :1].expand_as(IMAGES))  # a poor batch to start from
    losses = train(callbacks, student, 25, rate=0, hooks=hooks)
    assert losses[-1] < 0.8 * losses[0]
    assert [x.shape for x in projections(callbacks)[0]] == [(6, 4), (6,)]


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_a_projection_starts_near_the_best_map_on_any_axis(axis):
    torch.manual_seed(0)
    layer = nn.Linear(IMAGES.shape[axis], 11)

    def teacher(x):
        return layer(x.movedim(axis, -1)).movedim(-1, axis) * 10 + 5

    callbacks = distil(nn.Identity(), teacher, LayersLoss([[""]]))
    assert callbacks.on_after_compute_loss(IMAGES, IMAGES, None) < 0.05 * teacher(IMAGES).var()


def test_loss_scale_and_accumulation_leave_the_projections_step_alone():
    def run(scale, batches):
        student = convnet()
        callbacks = distil(student, convnet(6, 1), LayersLoss([["0"]]), optimizer={"SGD": {"learning_rate": 0.5}})
        optimizer, scaler = torch.optim.SGD(student.parameters(), 0), torch.amp.GradScaler("cpu", scale)
        for step in range(3):
            callbacks.on_step_begin(step)
            for _ in range(batches):
                with torch.autocast("cpu"):
                    loss = loss_of(callbacks, student)
                assert loss.dtype == torch.float32
                scaler.scale(loss / batches).backward()
            callbacks.on_before_optimizer_step()
            scaler.step(optimizer)
            scaler.update()
            callbacks.on_step_end()
        return projections(callbacks)

    torch.testing.assert_close(run(2.0**16, 3), run(1.0, 1))


def test_an_overflow_does_not_reach_the_projections():
    student = convnet()
    callbacks = distil(student, convnet(6, 1), LayersLoss([["0"]]))
    loss_of(callbacks, student, IMAGES * torch.inf)
    assert projections(callbacks) == []
    train(callbacks, student, 1)
    before = projections(callbacks)
    loss_of(callbacks, student, IMAGES * torch.inf).backward()
    callbacks.on_after_optimizer_step()
    torch.testing.assert_close(projections(callbacks), before, rtol=0, atol=0)


@pytest.mark.parametrize("hooks", [True, False])
def test_resuming_and_restarting_are_exact(hooks):
    def start():
        student = convnet()
        return student, distil(student, convnet(6, 1), LayersLoss([["1"]]), optimizer=ADAM)

    student, callbacks = start()
    first = train(callbacks, student, 3, hooks=hooks)
    file = io.BytesIO()
    torch.save((student.state_dict(), callbacks.callbacks_list[0].state_dict()), file)
    rest = train(callbacks, student, 3, hooks=hooks)
    student, callbacks = start()
    technique, (weights, state) = callbacks.callbacks_list[0], torch.load(io.BytesIO(file.getvalue()))
    student.load_state_dict(weights)
    technique.load_state_dict(state)
    assert train(callbacks, student, 3, hooks=hooks) == rest
    with pytest.raises(InputError, match="version 99"):
        technique.load_state_dict(state | {"version": 99})

    callbacks.on_train_end()
    technique.restart()
    callbacks.restart([technique])
    assert hooks_on(student) == 0
    student.load_state_dict(convnet().state_dict())
    callbacks.on_train_begin()
    assert train(callbacks, student, 3, hooks=hooks) == first


@pytest.mark.parametrize("criterion", [LogitsLoss(), LayersLoss([["1"], [""]])])
def test_a_given_or_cached_output_spares_the_teacher(criterion):
    student, teacher = convnet(), convnet(4, 1).eval()
    callbacks, runs = distil(student, teacher, criterion, cache_teacher=True), count_runs(teacher)
    given = loss_of(callbacks, student, teacher_output=teacher(IMAGES))
    given.backward()
    assert len(runs) == 1 and teacher[0].weight.grad is None
    torch.testing.assert_close(loss_of(callbacks, student), given)
    runs.clear()
    order = torch.tensor([3, 4, 5, 0, 1, 2, 6, 7])  # keeps the labels
    torch.testing.assert_close(loss_of(callbacks, student, IMAGES[order]), given)
    assert not runs


def test_copies_of_the_student_stand_alone():
    student = convnet()
    callbacks = distil(student, convnet(512, 1), LayersLoss([[("0", lambda x: x)]]))
    expected, output = loss_of(callbacks, student), student(IMAGES)
    stored = pickle.dumps(student)
    assert len(stored) < len(pickle.dumps(convnet())) + 1000
    for twin in (copy.deepcopy(student), pickle.loads(stored)):
        assert torch.equal(twin(IMAGES), output)
        twin(IMAGES + 1)
    assert callbacks.on_after_compute_loss(IMAGES, output + 0, None) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_quantization_places_the_same_quantizers(order):
    def run(distilling):
        student = convnet()
        techniques = [aware := AwareTraining(student, QuantizationAwareTrainingConfig())]
        if distilling:
            criterion = LayersLoss([["0"], ["1"], [("2", torch.tanh)], ["3"], [""]], add_origin_loss=True)
            techniques += distil(student, convnet(6, 1), criterion).callbacks_list
        callbacks = CallBacks(techniques[::order])
        train(callbacks, student, 3)
        callbacks.on_train_end()
        assert student(IMAGES).isfinite().all() and hooks_on(student) == 0
        return aware.simulation.wiring

    wiring = run(True)
    assert wiring == run(False) and "0" in wiring.hidden


def test_checkpointing_under_quantization():
    def gradient(reentrant):
        student = Twice(0, reentrant)
        distilling = distil(student, Twice(1), LayersLoss([["shared"]])).callbacks_list
        train(CallBacks([AwareTraining(student, QuantizationAwareTrainingConfig()), *distilling]), student, 1, rate=0)
        return student.first.weight.grad

    for reentrant in (False, True):
        torch.testing.assert_close(gradient(reentrant), gradient(None))


def test_an_int8_teacher_shows_its_features():
    teacher = convnet()
    quantizing = CallBacks([AwareTraining(teacher, QuantizationAwareTrainingConfig())])
    train(quantizing, teacher, 3, rate=0)
    student = convnet().eval()
    student.load_state_dict(teacher.state_dict())
    quantizing.on_train_end()
    expected = teacher(IMAGES)
    callbacks = distil(student, teacher, LayersLoss([["0"], ["2"], ["4"], [""]]))
    assert 0 < loss_of(callbacks, student) < 1e-3
    assert torch.equal(teacher(IMAGES), expected)


def test_a_teacher_in_another_precision_or_wrapper():
    student = convnet()
    expected = loss_of(distil(student, convnet(4, 1), LayersLoss([["1"]])), student)
    for teacher in (convnet(4, 1).double(), nn.DataParallel(convnet(4, 1))):
        torch.testing.assert_close(loss_of(distil(student, teacher, LayersLoss([["1"]])), student), expected)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable`")
@pytest.mark.parametrize("return_dict", [True, False])
def test_hugging_face_models(return_dict):
    transformers = pytest.importorskip("transformers")

    def bert(width):
        sizes = {"hidden_size": width, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=20, **sizes))

    student, teacher = bert(4), bert(8).eval()
    student.gradient_checkpointing_enable({"use_reentrant": True})
    batch = {"input_ids": torch.randint(20, (4, 5)), "labels": LABELS[:4] % 2, "return_dict": return_dict}
    callbacks = distil(student, teacher, LayersLoss([[("bert.encoder.layer.0", "0")]]))
    output = student(**batch)
    callbacks.on_after_compute_loss(batch, output, output[0]).backward()
    assert student.bert.encoder.layer[0].output.dense.weight.grad.any()
    found = distil(student, teacher).on_after_compute_loss(batch, output, output[0])
    torch.testing.assert_close(found, (output[0] + F.cross_entropy(output[1], teacher(**batch)[1].softmax(-1))) / 2)


def test_bad_models_and_names_fail_before_training():
    student = Twice(0)
    with pytest.raises(InputError, match=r"student itself.*deepcopy"):
        distil(student, Model(student))
    with pytest.raises(InputError, match=r"shares 0\.weight"):
        distil(student, nn.Sequential(student.first))
    with pytest.raises(InputError, match=r"teacher has no layer 'shard'\. The nearest names are 'shared'"):
        distil(student, Twice(1), LayersLoss([["shared", "shard"]]))
    with pytest.raises(InputError, match="Nesterov"):
        distil(student, Twice(1), optimizer={"SGD": {"nesterov": True}})
    assert hooks_on(student) == 0


def test_mistakes_in_the_loop_are_explained(caplog):
    student = Twice(0)
    with pytest.raises(InputError, match="ran 2 times and the teacher's layer 'first' 1"):
        loss_of(distil(student, Twice(1), LayersLoss([["shared", "first"]])), student)
    with pytest.raises(InputError, match="not a copy"):
        loss_of(distil(student, Twice(1), LayersLoss([["shared"]])), copy.deepcopy(student))
    callbacks = distil(student, Twice(1))
    with pytest.raises(InputError, match="teacher does not run on the input"):
        callbacks.on_after_compute_loss((IMAGES, LABELS), student(IMAGES), torch.tensor(1.0))
    callbacks.on_train_end()
    assert "never called on_after_compute_loss" in caplog.text
