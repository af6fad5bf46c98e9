"""What must hold on any device but the CPU."""

import copy

import pytest
import torch
from torch import nn

from featherweight import quantization
from featherweight.config import (
    DistillationConfig,
    IntermediateLayersKnowledgeDistillationLossConfig,
    PostTrainingQuantConfig,
    QuantizationAwareTrainingConfig,
)
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.integers.converted import in_float
from featherweight.engine.backends.torch.model import TorchModel
from featherweight.engine.backends.torch.samples import Calls
from featherweight.engine.core.target import resolve_target
from featherweight.training import prepare_compression
from tests.cuda.crossings import counting
from tests.distributed.kit import Net, all_three, batch, distillation, pruning, sgd, train


def batches_on(device, count):
    return [tuple(x.to(device) for x in batch(step)) for step in range(count)]


def configs(device):
    teacher = Net(12, seed=7).to(device)
    by_divergence = IntermediateLayersKnowledgeDistillationLossConfig([["fc1"]], ["KL"])
    symmetric = {".*": {"activation": {"scheme": "sym"}}}
    yield QuantizationAwareTrainingConfig(op_type_dict=symmetric)
    yield all_three()[2]
    for kind in ("snip_momentum", "magnitude", "block_mask"):
        yield pruning(pruning_type=kind, start_step=1, end_step=41, pruning_frequency=40, sparsity_decay_type="cos")
    yield pruning(pruning_type="magnitude", end_step=0, pattern="2:4", excluded_op_names=["conv"])
    yield pruning(pruning_type="magnitude", end_step=0, pattern="1xchannel", coupled=True)
    yield pruning(pruning_type="sparse_gpt", start_step=9, end_step=9)
    yield distillation(teacher)
    yield DistillationConfig(teacher)
    yield DistillationConfig(teacher, by_divergence)


def a_steady_step_reads_nothing_from_the_device_and_sends_nothing(device):
    data = batches_on(device, 4).__getitem__
    for conf in configs(device):
        manager = prepare_compression(model := Net().to(device), conf)
        train(model, manager.callbacks, 3, optimizer := sgd(model), data=data)
        with counting(device) as crossings:
            train(model, manager.callbacks, [3], optimizer, data=data)
        assert not crossings, (conf, crossings)
    with counting(device) as crossings:  # the count can fail
        model(data(0)[0]).sum().item()
    assert crossings


def training_gives_what_it_gives_on_the_cpu_and_resumes_there(device):
    found = []
    for place in ("cpu", device):
        confs = [pruning(), distillation(Net(12, seed=7).to(place)), all_three()[2]]
        manager = prepare_compression(model := Net().to(place), confs)
        train(model, manager.callbacks, 2, data=batches_on(place, 2).__getitem__)
        found.append(manager.state_dict())
    on_cpu, there = (state["quantization"] for state in found)
    assert on_cpu["ranges"].keys() == there["ranges"].keys() and on_cpu["gains"].keys() == there["gains"].keys()
    torch.testing.assert_close(there["ranges"], on_cpu["ranges"], rtol=0.02, atol=0.02)
    torch.testing.assert_close(there["gains"]["fc2:in"], on_cpu["gains"]["fc2:in"], rtol=0.1, atol=1e-3)
    resumed = prepare_compression(Net(), [pruning(), distillation(), all_three()[2]])
    resumed.load_state_dict(found[1])
    train(resumed.model, resumed.callbacks, 1)
    train(model, manager.callbacks, range(2, 6), data=batches_on(device, 6).__getitem__)
    inputs = batch(0)[0].to(device)
    simulated = model.eval()(inputs).detach().cpu()
    manager.callbacks.on_train_end()
    assert manager.techniques["pruning"].pruners[0].sparsity == pytest.approx(0.5, abs=0.005)
    torch.testing.assert_close(model(inputs).cpu(), simulated, rtol=0, atol=0.05 * simulated.abs().max())


@torch.no_grad()
def a_batch_that_is_not_finite_is_left_out_of_the_ranges(device):
    manager = prepare_compression(model := nn.Sequential(nn.Linear(4, 4)).to(device), QuantizationAwareTrainingConfig())
    manager.callbacks.on_train_begin()
    model(torch.full((1, 4), torch.nan, device=device))
    with pytest.raises(ValueError, match="input of layer 0 is NaN or infinite at every step"):
        copy.deepcopy(manager).callbacks.on_train_end()
    for value in (2.0, torch.inf):
        model(torch.full((1, 4), value, device=device))
    assert manager.state_dict()["quantization"]["ranges"] == {"0:in": [2, 2, 1]}


def sparse_gpt_refits_on_the_device(device):
    found = []
    for place in ("cpu", device):
        manager = prepare_compression(model := Net().to(place), pruning(pruning_type="sparse_gpt", end_step=0))
        manager.callbacks.on_train_begin([batch(step) for step in range(8)])
        found.append(model.conv.weight.detach().cpu())
    assert (found[1] == 0).any() and (found[1] - found[0]).norm() < 0.05 * found[0].norm()


def calibration_passes_run_on_the_device_and_are_read_together(device):
    calls, places = Calls([Call.of(batch(step)[0]) for step in range(12)]), []
    (module := Net().eval()).register_forward_pre_hook(lambda _, inputs: places.append(inputs[0].device))
    rows, found = [calls.read([index]) for index in range(len(calls))], []
    for place in (torch.device("cpu"), device):
        model = TorchModel(module, calls, resolve_target(None), None, place)
        places.clear()
        with counting(device) as crossings:
            found.append(list(model.stream(["conv", "fc1:in"], rows)))
        assert places == [place] * len(calls)
    assert sum(count for (way, _), count in crossings.items() if way == "read") == 1
    torch.testing.assert_close(*found, rtol=0.01, atol=0.01)
    result = quantization.fit(module.to(device), PostTrainingQuantConfig(), [batch(step) for step in range(4)])
    assert result.q_config["layers"] and next(result.parameters()).device == device


def gptq_and_its_refit_run_on_the_device(device):
    from tests.language import models

    original, loader = models.trained("gpt2"), [(torch.from_numpy(models.windows(8)), 0)]
    ids, found = torch.from_numpy(models.windows(8, seed=5)), {}
    for place, algorithms in (("cpu", ["RTN"]), ("cpu", ["AWQ", "GPTQ"]), (device, ["AWQ", "GPTQ"])):
        weight = {"algorithm": algorithms, "scheme": "asym"}
        conf = PostTrainingQuantConfig(approach="weight_only", op_type_dict={".*": {"weight": weight}})
        with counting(device) as crossings:
            result = quantization.fit(copy.deepcopy(original).to(place), conf, loader)
        logits = models.logits(in_float(result.model).cpu(), ids)
        found[place, algorithms[-1]] = models.divergence(models.logits(original, ids), logits)
    assert found[device, "GPTQ"] == pytest.approx(found["cpu", "GPTQ"], rel=0.25)
    assert found[device, "GPTQ"] < found["cpu", "RTN"]
    # Some for each matrix, and none for each of its columns.
    columns = sum(len(x) for x in original.transformer.h.parameters() if x.dim() == 2)
    assert 0 < crossings["read", "_local_scalar_dense"] < columns / 3


CHECKS = [
    a_steady_step_reads_nothing_from_the_device_and_sends_nothing,
    training_gives_what_it_gives_on_the_cpu_and_resumes_there,
    a_batch_that_is_not_finite_is_left_out_of_the_ranges,
    sparse_gpt_refits_on_the_device,
    calibration_passes_run_on_the_device_and_are_read_together,
    gptq_and_its_refit_run_on_the_device,
]
