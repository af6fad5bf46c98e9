import copy
import inspect
import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.utils.checkpoint as checkpointing
from torch import nn

from featherweight import InputError
from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.engine.backends.torch.walking.attachment import controller_of
from featherweight.training import prepare_compression
from featherweight.utils.constant import FP32
from tests.modules import (
    AWKWARD,
    Branching,
    Mlp,
    Residual,
    Translator,
    answers,
    batch,
    build,
    loss_of,
    prepared,
    sqnr,
    train,
)

FOUR_BITS = {".*": {"weight": {"bits": 4}}}


def simulation(manager):
    return controller_of(manager.model.model)


def gradients(model, inputs):
    model.zero_grad()
    loss_of(model(inputs)).backward()
    return [parameter.grad.clone() for parameter in model.parameters()]


@pytest.mark.parametrize("kind", AWKWARD)
def test_the_module_stays_the_users_own_and_is_rounded(kind):
    model, inputs = build(kind), batch(kind, 9)
    keys, parameters, signature = list(model.state_dict()), list(model.parameters()), inspect.signature(model.forward)
    manager = prepare_compression(model, QuantizationAwareTrainingConfig(freeze_batchnorm_after=0))
    train(model, manager.callbacks, [batch(kind, seed, rows=64) for seed in range(4)])
    assert manager.model.model is model and type(model) is kind and inspect.signature(model.forward) == signature
    assert list(model.state_dict()) == list(manager.model.state_dict()) == keys
    assert all(x is y and x.grad is not None for x, y in zip(manager.model.parameters(), parameters, strict=True))
    assert 20 < sqnr(answers(build(kind), inputs), answers(model, inputs)) < 70


def test_quantizers_are_where_integer_kernels_need_them():
    wiring = simulation(prepared(Residual)).wiring
    block = ["blocks.{}.relu:relu", "blocks.{}.bn2:batch_norm", "blocks.{}.relu#2:relu"]
    inner = [name.format(index) for index in range(2) for name in block]
    assert set(wiring.placement.quantizer.values()) == {"stem.0:in", "stem.2:relu", *inner, ":avg_pool2d"}
    assert wiring.input_quantizer("blocks.0.conv1") == "stem.2:relu"  # through the pool
    assert wiring.input_quantizer("head") == ":avg_pool2d"  # through the view


def test_a_transformer_has_quantizers_only_before_its_weights():
    found = simulation(prepared(Translator))
    assert not found.wiring.placement.integer_outputs
    assert {site.source for site in found.flow.sites.values()} == {
        name for name, weight in build(Translator).named_parameters() if weight.dim() == 2
    }


def test_evaluation_changes_nothing_and_a_direct_forward_is_rounded_too():
    manager, inputs = prepared(Residual), batch(Residual, 9)
    before, model = manager.state_dict(), manager.model.model.eval()
    model(100 * inputs)
    assert manager.state_dict() == before
    assert torch.equal(model.forward(inputs), model(inputs))


def test_threads_do_not_share_a_pass():
    model, inputs = prepared(Residual).model.eval(), [batch(Residual, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda rows: answers(model, rows)[0], inputs))
    assert all(torch.equal(x, answers(model, rows)[0]) for x, rows in zip(found, inputs, strict=True))


def test_a_layer_fed_by_two_branches_gets_a_range_of_its_own():
    manager = prepared(Branching, freeze_batchnorm_after=0, range_momentum=0)
    calls = [{"x": batch(Branching, seed, 64), "rare": True} for seed in range(3)]
    train(manager.model, manager.callbacks, calls)
    assert simulation(manager).wiring.input_quantizer("head") == "head:own"
    assert sqnr(answers(build(Branching), **calls[0]), answers(manager.model, **calls[0])) > 20


def test_a_write_through_a_view_gets_a_new_range():
    class Boosting(nn.Module):
        shape = (4, 5)

        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv1d(4, 8, 1), nn.Conv1d(8, 8, 1)

        def forward(self, x):
            x = self.first(x)
            x[:, :2].mul_(10)
            return self.second(x)

    inputs = batch(Boosting)
    assert sqnr(answers(build(Boosting), inputs), answers(prepared(Boosting).model, inputs)) > 25


def test_dropout_does_not_widen_a_range():
    class Dropping(nn.Sequential):
        shape = (512,)

        def __init__(self):
            super().__init__(nn.Hardtanh(), nn.Dropout(0.75), nn.Linear(512, 4))

    assert simulation(prepared(Dropping)).state()["ranges"]["2:in"][1] == pytest.approx(1)


def test_a_delay_trains_in_float():
    manager, inputs = prepared(Mlp, steps=2, delay=3), batch(Mlp)
    assert torch.equal(manager.model(inputs), build(Mlp)(inputs))
    train(manager.model, manager.callbacks, [inputs])
    assert not torch.equal(manager.model(inputs), build(Mlp)(inputs))


@pytest.mark.parametrize("method", ["moving_average", "learned"])
def test_ranges_and_batchnorm_freeze_at_their_steps(method):
    manager = prepared(Residual, steps=2, range_method=method, freeze_ranges_after=3, freeze_batchnorm_after=4)
    moved = []
    for seed in range(3):
        ranges, mean = simulation(manager).quantizers, manager.model.stem[1].running_mean.clone()
        train(manager.model, manager.callbacks, [2 * batch(Residual, seed)])
        moved.append((simulation(manager).quantizers != ranges, not mean.equal(manager.model.stem[1].running_mean)))
    assert moved == [(True, True), (False, True), (False, False)]
    assert manager.model.stem[1].training


def test_a_loop_without_step_hooks_counts_its_passes():
    manager = prepared(Mlp, steps=0)
    for seed in range(3):
        gradients(manager.model, batch(Mlp, seed))
    assert manager.state_dict()["quantization"]["step"] == 3


def test_learned_steps_start_at_the_least_error_and_move():
    inputs, managers = torch.randn(64, 2048, generator=torch.Generator().manual_seed(0)), []
    for method in ("moving_average", "learned"):
        model = nn.Sequential(nn.Linear(2048, 32), nn.Linear(32, 32))
        for layer in model:
            nn.init.normal_(layer.weight, generator=torch.Generator().manual_seed(1))
            nn.init.zeros_(layer.bias)
        expected = answers(model, inputs)
        conf = QuantizationAwareTrainingConfig(op_type_dict=FOUR_BITS, range_method=method)
        managers.append(prepare_compression(model, conf))
        train(model, managers[-1].callbacks, [inputs])
    plain, learned = (sqnr(expected, answers(manager.model, inputs)) for manager in managers)
    assert learned > plain + 0.2
    train(model.train(), managers[1].callbacks, [inputs] * 2)
    tables = simulation(managers[1]).tables
    assert len(tables.shapes) == 3 and all((tables.gain(name) != 1).any() for name in tables.shapes)


class Checkpointed(Residual):
    reentrant = None

    def forward(self, x):
        def part(y):  # a function, with operations outside any module and a module that is called twice
            return torch.relu(self.blocks[1].conv1(self.blocks[0](self.blocks[0](y))) + y)

        x = self.stem(x)
        x = part(x) if self.reentrant is None else checkpointing.checkpoint(part, x, use_reentrant=self.reentrant)
        x = self.blocks[1].bn2(self.blocks[1].conv2(self.blocks[1].bn1(x)))
        return self.head(x[..., :3, :3].flatten(1))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("method", ["moving_average", "learned"])
def test_gradient_checkpointing_gives_the_same_gradients(reentrant, method):
    originals = dict(vars(checkpointing))
    plain = prepared(Checkpointed, range_method=method, op_type_dict=FOUR_BITS).model.model
    checkpointed, inputs = copy.deepcopy(plain), batch(Residual, 9)
    checkpointed.reentrant = reentrant
    for expected, found in zip(gradients(plain, inputs), gradients(checkpointed, inputs), strict=True):
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)
    assert controller_of(checkpointed).state()["ranges"] == controller_of(plain).state()["ranges"]
    assert vars(checkpointing) == originals


@pytest.mark.parametrize("kind", [Residual, Translator])
def test_autocast_gives_nearly_the_same_gradients(kind):
    model, inputs = prepared(kind, range_method="learned").model, batch(kind, 9)
    expected = gradients(model, inputs)
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_of(model(inputs))
    loss.backward()
    found = [parameter.grad for parameter in model.parameters()]
    assert torch.cosine_similarity(*(torch.cat([x.flatten() for x in each]) for each in (expected, found)), 0) > 0.95


@pytest.mark.parametrize("by_manager", [False, True])
@pytest.mark.parametrize("method", ["moving_average", "learned"])
def test_a_checkpoint_resumes_exactly(by_manager, method):
    def start():
        conf = QuantizationAwareTrainingConfig(op_type_dict=FOUR_BITS, range_method=method, freeze_batchnorm_after=5)
        manager = prepare_compression(build(Residual), conf)
        return manager, torch.optim.Adam(manager.model.parameters(), 1e-3)

    batches, file = [batch(Residual, seed) for seed in range(6)], io.BytesIO()
    (first, optimizer), (second, resumed) = start(), start()
    train(first.model, first.callbacks, batches[:3], optimizer)
    weights = dict(first.model.state_dict()) if by_manager else first.model.state_dict()
    torch.save([weights, optimizer.state_dict(), first.state_dict()], file)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for owner, state in zip([second.model, resumed, *[second] * by_manager], saved, strict=False):
        owner.load_state_dict(state)
    for manager, each in ((first, optimizer), (second, resumed)):
        train(manager.model, manager.callbacks, batches[3:], each)
        manager.callbacks.on_train_end()
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)
    build(Residual).load_state_dict(saved[0])  # and it is still a float checkpoint


def test_names_override_types():
    rules = {"op_type_dict": {"Conv2d": FP32}, "op_name_dict": {r"blocks\.1\.conv.": {"weight": {"dtype": "int8"}}}}
    manager = prepared(Residual, **rules)
    manager.callbacks.on_train_end()
    modes = manager.model.q_config["layers"]
    assert {name for name in modes if modes[name] != "float"} == {"blocks.1.conv1", "blocks.1.conv2", "head"}
    assert torch.equal(manager.model.stem[0].weight, build(Residual).stem[0].weight)


def test_nan_in_a_range_names_the_layer_and_spoils_nothing():
    manager, inputs = prepared(Mlp), batch(Mlp)
    before, inputs[0, 0] = manager.state_dict(), torch.nan
    with pytest.raises(InputError, match="input of layer 0 is NaN"):
        manager.model(inputs)
    assert manager.state_dict() == before


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("method", ["moving_average", "learned"])
def test_a_checkpoint_around_the_whole_module_gives_the_same_gradients(reentrant, method):
    plain, inputs = prepared(Residual, range_method=method).model.model, 3 * batch(Residual, 9).requires_grad_()
    other = copy.deepcopy(plain)
    other.zero_grad()
    loss_of(checkpointing.checkpoint(other, inputs.detach().requires_grad_(), use_reentrant=reentrant)).backward()
    torch.testing.assert_close([x.grad for x in other.parameters()], gradients(plain, inputs))


@pytest.mark.parametrize("with_hooks", [False, True])
def test_the_passes_of_one_step_share_a_range_that_covers_them_all(with_hooks):
    manager, inputs = prepared(Mlp, steps=0), batch(Mlp)
    for step in range(2):
        if with_hooks:
            manager.callbacks.on_step_begin(step)
        (manager.model(inputs).sum() + manager.model(inputs / 100).sum()).backward()
    manager.callbacks.on_train_end()
    assert sqnr(answers(build(Mlp), inputs), answers(manager.model, inputs)) > 30


@pytest.mark.parametrize("layer", [partial(nn.Linear, 8, 8), partial(nn.Conv1d, 8, 8, 1)])
def test_a_shared_head_that_only_training_calls_early_is_right_in_inference(layer):
    class Supervised(nn.Module):
        shape = (8, 8)

        def __init__(self):
            super().__init__()
            self.early, self.late, self.head = layer(), layer(), layer()
            self.late.weight.data *= 50

        def forward(self, x):
            x = self.early(x)
            return [*([self.head(x)] if self.training else []), self.head(self.late(x))]

    manager, inputs = prepared(Supervised), batch(Supervised)
    manager.callbacks.on_train_end()
    assert sqnr(answers(build(Supervised), inputs), answers(manager.model, inputs)) > 25
