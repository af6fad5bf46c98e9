import copy
import io

import pytest
import torch
from torch import nn

from featherweight.engine.backends.torch.integers import kernels
from featherweight.engine.backends.torch.integers.integer_weight import IntegerWeight
from featherweight.engine.core.errors import InputError, OrderError
from tests.modules import (
    AWKWARD,
    Branching,
    Functional,
    Mlp,
    Mobile,
    Recurrent,
    Residual,
    Translator,
    Twice,
    answers,
    batch,
    build,
    finished,
    kernel_calls,
    prepared,
    sqnr,
)

KERNELS = {Residual: 6, Mobile: 3, Functional: 5, Translator: 8, Recurrent: 0, Twice: 2}


@pytest.mark.parametrize("kind", AWKWARD)
def test_it_answers_as_the_simulation_did_with_and_without_kernels(kind, monkeypatch):
    manager, inputs = prepared(kind), batch(kind, 9)
    simulated = answers(manager.model, inputs)
    manager.callbacks.on_train_end()
    assert type(manager.model.model) is kind and not manager.model.training
    assert sqnr(simulated, answers(manager.model, inputs)) > 35
    assert kernel_calls(manager.model, inputs) == KERNELS[kind] * kernels.is_available()
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert sqnr(simulated, answers(manager.model, inputs)) > 35
    assert kernel_calls(manager.model, inputs) == 0


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="only x86 must have them")
def test_the_kernels_are_found():
    assert kernels.is_available()


@pytest.mark.parametrize("channels", [3, 4])
def test_large_weights_and_inputs_do_not_saturate(channels):
    class Bright(nn.Conv2d):
        shape = (channels, 6, 6)

        def __init__(self):
            super().__init__(channels, 16, 3)
            self.weight.data = (torch.rand_like(self.weight) > 0.4).float()
            # Large pairs at each position, but none among those that run on from one position to the next.
            self.weight.data[:8] = (
                torch.tensor([[1.0, 0, 0, 0], [1, 1, 0, 0]])[torch.arange(9) % 2].T[:channels].view(-1, 3, 3)
            )

        def forward(self, x):
            return super().forward((x + 2).clamp(0, 1))

    inputs = batch(Bright)
    assert sqnr(answers(build(Bright), inputs), answers(finished(Bright).model, inputs)) > 35


def test_weights_are_integers_that_read_as_floats():
    model, exact = finished(Translator).model.model, build(Translator)
    assert all(isinstance(x, IntegerWeight) == (x.dim() == 2) for x in model.parameters())
    assert model.head.weight is model.embedding.weight and model.head.weight.dtype == torch.float32
    for read in (lambda w: w * 1, lambda w: w.T[3:9].numpy(), lambda w: w.half().float().clone()):
        assert sqnr([read(exact.head.weight.detach())], [read(model.head.weight)]) > 30
    stored = [sum(x.nbytes for x in each.state_dict().values() if x.dim() > 1) for each in (model, exact)]
    assert stored[0] < stored[1] / 4
    with pytest.raises(OrderError, match="float model"):
        model.head.weight.mul_(2)


def test_a_parametrization_is_baked_without_harming_copies():
    manager = prepared(Functional)
    twin, inputs = copy.deepcopy(manager.model.model), batch(Functional)
    manager.callbacks.on_train_end()
    assert type(manager.model.normed) is nn.Conv1d and isinstance(manager.model.normed.weight, IntegerWeight)
    assert sqnr(answers(twin, inputs), answers(manager.model, inputs)) > 35


def test_computed_weights_follow_their_sources():
    model, exact, inputs = finished(Functional).model, build(Functional), batch(Functional)
    answers(model, inputs)
    for each in (model, exact):
        each.kernel.data = each.kernel.data.flip(0)
    assert sqnr(answers(exact, inputs), answers(model, inputs)) > 15


def test_a_branch_that_training_never_took_gets_the_convolution_unfolded():
    model, inputs = finished(Branching).model.model, batch(Branching)
    seen = []
    model.rare.register_forward_pre_hook(lambda _, args: seen.append(args[0].clone()))
    answers(model, inputs, rare=True)
    assert sqnr(answers(build(Branching).stem, inputs), seen) > 25
    assert sqnr(answers(build(Branching), inputs, rare=True), answers(model, inputs, rare=True)) > 20


def test_hooks_that_keep_features_get_their_values():
    features, inputs = [[], []], batch(Residual)
    for model, kept in zip(
        (build(Residual), finished(Residual, freeze_batchnorm_after=0).model), features, strict=True
    ):
        for layer in (model.stem[0], model.stem[1], model.blocks[0].conv2, model.blocks[0]):
            layer.register_forward_hook(lambda *args, kept=kept: kept.append(args[2]))
        answers(model, inputs)
    assert sqnr(*features) > 20 and all(x.is_contiguous() for x in features[1])


def test_a_child_can_be_called_by_itself():
    inputs = batch(Twice) / 200
    assert sqnr(answers(build(Twice).shared, inputs), answers(finished(Twice).model.shared, inputs)) > 30
    inputs, model = batch(Residual), finished(Residual, freeze_batchnorm_after=0).model
    assert sqnr(answers(build(Residual).stem[:2], inputs), answers(model.stem[:2], inputs)) > 30


@pytest.mark.parametrize("kind", [Residual, Translator])
def test_copies_and_inference_mode_answer_alike(kind):
    model, inputs, file = finished(kind).model.model, batch(kind, 9), io.BytesIO()
    torch.save(model, file)
    with torch.inference_mode():
        expected = answers(model, inputs.clone())
    for other in (model, copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        torch.testing.assert_close(answers(other, inputs), expected, rtol=0, atol=0)
    assert sqnr(expected, answers(model.bfloat16(), inputs.bfloat16() if kind is Residual else inputs)) > 20


def test_gradients_reach_the_input():
    found = []
    for model in (build(Mlp), finished(Mlp).model):
        inputs = batch(Mlp).requires_grad_()
        model(inputs).sum().backward()
        found.append([inputs.grad])
    assert sqnr(*found) > 10


def test_odd_inputs_get_torchs_own_answers():
    model = finished(Mobile).model
    assert model(batch(Mobile, rows=0)).shape == (0, 8, 8, 8)
    assert model.expand(batch(Mobile)[0]).shape == (24, 8, 8)
    with pytest.raises(RuntimeError, match="to have 6 channels"):
        model(torch.zeros(1, 5, 8, 8))


def test_volumes_run_on_integer_kernels():
    class Volume(nn.Sequential):
        shape = (2, 4, 5, 5)

        def __init__(self):
            super().__init__(nn.Conv3d(2, 8, 3, padding=1), nn.ReLU(), nn.Conv3d(8, 4, 3))

    model, inputs = finished(Volume).model, batch(Volume)
    assert sqnr(answers(build(Volume), inputs), answers(model, inputs)) > 25
    assert kernel_calls(model, inputs) == 2 * kernels.is_available()


def test_what_would_drop_the_quantization_is_refused():
    model = finished(Mlp).model.model
    with pytest.raises(InputError, match="export"):
        torch.jit.script(model)
    with pytest.raises(InputError, match="DistributedDataParallel"):
        model._replicate_for_data_parallel()
