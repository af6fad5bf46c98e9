"""Quantization, pruning and distillation in one run."""

import io
from itertools import permutations

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

import featherweight
from featherweight import DistillationConfig, InputError, QuantizationAwareTrainingConfig, WeightPruningConfig
from featherweight.config import IntermediateLayersKnowledgeDistillationLossConfig, Torch2ONNXConfig
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.tuning.layer_times import count_kernels
from featherweight.training import fit, prepare_compression
from featherweight.utils.pytorch import load
from tests.modules import Mlp, Residual, answers, batch, build, sqnr

REPRS = {"q": "Quantization Aware Training Callbacks", "p": "Pruning Callbacks", "d": "Distillation Callbacks"}
LOADER = [(rows := batch(Residual, seed), rows.mean((2, 3)).argmax(1)) for seed in range(12)]


def prepare(order, **pruning):
    confs = {
        "q": QuantizationAwareTrainingConfig(),
        "p": WeightPruningConfig(**{"target_sparsity": 0.6, "end_step": 8, "pruning_frequency": 2} | pruning),
        "d": DistillationConfig(build(Residual)),
    }
    manager = prepare_compression(build(Residual), [confs[kind] for kind in order])
    return manager, torch.optim.SGD(manager.model.parameters(), 0.02, momentum=0.9, weight_decay=1e-3)


def loop(manager, optimizer, batches=LOADER):
    """As documented, so without on_after_optimizer_step."""
    callbacks = manager.callbacks
    callbacks.on_train_begin()
    callbacks.on_epoch_begin(0)
    for index, (rows, label) in enumerate(batches):
        callbacks.on_step_begin(index)
        optimizer.zero_grad()
        output = manager.model(rows)
        callbacks.on_after_compute_loss(rows, output, F.cross_entropy(output, label)).backward()
        callbacks.on_before_optimizer_step()
        optimizer.step()
        callbacks.on_step_end()
    callbacks.on_epoch_end()


def trained(order, **pruning):
    manager, optimizer = prepare(order, **pruning)
    loop(manager, optimizer)
    manager.callbacks.on_train_end()
    return manager


def same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def exported(model, path):
    featherweight.Model(model).export(path, Torch2ONNXConfig(example_inputs=LOADER[0][0]))
    rows = batch(Residual, 99, rows=256)
    return answers(model, rows)[0], OnnxRuntime().open(path).run({"x": rows.numpy()})["output"]


@pytest.fixture(scope="module")
def reference():
    return trained("qpd")


@pytest.mark.parametrize("order", ["".join(order) for order in permutations("qpd")][1:])
def test_every_order_gives_the_very_same_model(order, reference):
    manager = trained(order)
    assert list(map(repr, manager.callbacks.callbacks_list)) == [REPRS[kind] for kind in order]
    same(manager.model, reference.model)


def test_the_zeros_last_through_conversion_saving_and_export(reference, tmp_path):
    masks = reference.callbacks.callbacks_list[1].pruners[0].masks
    assert 1 - torch.cat([mask.flatten() for mask in masks.values()]).float().mean() == pytest.approx(0.6, abs=0.005)
    reference.save(tmp_path)
    loaded = load(tmp_path, Residual())
    assert not any((loaded.get_submodule(name).weight * ~mask).any() for name, mask in masks.items())
    expected, found = exported(loaded, tmp_path / "model.onnx")
    assert sqnr([expected], [found]) > 35 and np.mean(expected.numpy().argmax(1) == found.argmax(1)) > 0.98
    arrays = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(tmp_path / "model.onnx").graph.initializer}
    assert not any(arrays[f"{name}:int8"][~mask].any() for name, mask in masks.items())


@pytest.mark.parametrize("order", ["p", "d", "dp"])
def test_without_quantization_the_result_is_a_plain_module(order, tmp_path):
    manager = trained(order)
    manager.save(tmp_path)
    same(load(tmp_path, Residual()), manager.model)
    assert manager.model.q_config is None and (manager.model.report_sparsity()[1] > 40) == ("p" in order)
    assert not any(x._forward_hooks or x._forward_pre_hooks for x in manager.model.model.modules())


def test_a_converted_model_shrinks_reloads_and_exports(tmp_path):
    manager = trained("qdp", pattern="1xchannel", coupled=True, target_sparsity=0.5, pruning_scope="local")
    small, rows = featherweight.shrink(manager.model, LOADER[0][0]), batch(Residual, 99)
    assert small.blocks[0].conv1.weight.shape[0] == 8
    assert sqnr(answers(manager.model, rows), answers(small, rows)) > 25
    featherweight.Model(small).save(tmp_path)
    expected, found = exported(load(tmp_path, Residual()), tmp_path / "model.onnx")
    assert sqnr([expected], [found]) > 35
    assert count_kernels(OnnxRuntime().kernels(tmp_path / "model.onnx", [{"x": rows.numpy()}])) == (6, 0)


def test_all_three_resume_exactly(reference):
    (first, optimizer), (second, resumed), file = prepare("qpd"), prepare("dpq"), io.BytesIO()
    loop(first, optimizer, LOADER[:5])
    torch.save([owner.state_dict() for owner in (first.model, optimizer, first)], file)
    for owner, state in zip((second.model, resumed, second), torch.load(io.BytesIO(file.getvalue())), strict=True):
        owner.load_state_dict(state)
    loop(second, resumed, LOADER[5:])
    second.callbacks.on_train_end()
    same(second.model, reference.model)
    with pytest.raises(InputError, match="same configs"):
        prepare("qp")[0].load_state_dict(first.state_dict())


def test_fit_restarts_every_technique_for_each_trial():
    criterion = IntermediateLayersKnowledgeDistillationLossConfig([["0"]], add_origin_loss=True)
    pruning = WeightPruningConfig(target_sparsity=0.5, pruning_type="magnitude", start_step=1, end_step=1)
    confs = [QuantizationAwareTrainingConfig(), pruning, DistillationConfig(build(Mlp), criterion)]
    manager, scores, zeros = prepare_compression(build(Mlp), confs), [1.0, 0.5, 1.0], []

    def train(model):
        zeros.append(manager.model.report_sparsity()[1])
        loop(manager, torch.optim.SGD(model.parameters(), 0.01), [(batch(Mlp), LOADER[0][1])] * 3)
        zeros.append(manager.model.report_sparsity()[1])
        return model

    result = fit(manager, train, eval_func=lambda model: scores.pop(0))
    assert [round(share) for share in zeros] == [0, 46, 0, 46] and result.report_sparsity()[1] >= zeros[-1]
    with pytest.raises(InputError, match="QuantizationAwareTrainingConfig"):
        fit(prepare_compression(Mlp(), pruning), train)
