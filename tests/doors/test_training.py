import copy
import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from featherweight import InputError, Model, PostTrainingQuantConfig, QuantizationAwareTrainingConfig
from featherweight.config import Torch2ONNXConfig, options
from featherweight.engine.core.errors import OrderError
from featherweight.training import CallBacks, CompressionManager, prepare_compression
from featherweight.utils.constant import FP32
from featherweight.utils.pytorch import load
from tests.modules import Branching, Mlp, Residual, answers, batch, build, finished, prepared, train

LOADER = [(rows := batch(Mlp, seed, 32), rows[:, :8].argmax(1)) for seed in range(8)]


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("takes_model_first", [False, True])
def test_the_documented_loop_learns_and_saves(swapped, takes_model_first, tmp_path):
    arguments = build(Mlp), [QuantizationAwareTrainingConfig()]
    manager = prepare_compression(*arguments[:: -1 if swapped else 1])
    early = manager.model
    manager.callbacks.on_train_begin()
    model = early if takes_model_first else manager.model
    assert model.training
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(8):
        manager.callbacks.on_epoch_begin(epoch)
        for index, (rows, label) in enumerate(LOADER):
            manager.callbacks.on_step_begin(index)
            optimizer.zero_grad()
            output = model(rows)
            manager.callbacks.on_after_compute_loss(rows, output, F.cross_entropy(output, label)).backward()
            manager.callbacks.on_before_optimizer_step()
            optimizer.step()
            assert manager.callbacks.on_step_end() == []
        manager.callbacks.on_epoch_end()
    assert manager.state_dict()["quantization"]["step"] == 64
    manager.callbacks.on_train_end()
    manager.save(str(tmp_path))
    rows, label = LOADER[0]
    assert (load(tmp_path, Mlp())(rows).argmax(1) == label).float().mean() > 0.9
    assert set(model.q_config["layers"].values()) == {"static"}


def test_the_manager_has_the_documented_parts():
    conf = QuantizationAwareTrainingConfig()
    manager = CompressionManager(wrapper := Model(Mlp()), conf)
    assert (manager.model, manager.conf.quantization, manager.conf.pruning) == (wrapper, conf, None)
    assert repr(manager.callbacks.callbacks_list) == "[Quantization Aware Training Callbacks]"


def test_callbacks_take_objects_with_any_of_the_hooks():
    class Counting:
        steps = 0

        def on_after_optimizer_step(self):
            self.steps += 1

    train(Mlp(), CallBacks([counting := Counting()]), [batch(Mlp)] * 3)
    assert counting.steps == 3


def test_a_model_can_be_prepared_again_until_it_is_converted():
    manager = prepare_compression(prepared(Mlp).model.model, QuantizationAwareTrainingConfig())
    train(manager.model, manager.callbacks, [batch(Mlp)])
    assert manager.state_dict()["quantization"]["step"] == 1
    manager.callbacks.on_train_end()
    with pytest.raises(InputError, match="already quantized"):
        prepare_compression(manager.model, QuantizationAwareTrainingConfig())


def test_calls_out_of_order_name_the_call_to_make(tmp_path):
    manager, export = prepared(Mlp), Torch2ONNXConfig(example_inputs=batch(Mlp))
    for call in (lambda: manager.save(tmp_path / "a"), lambda: manager.export(tmp_path / "a.onnx", export)):
        with pytest.raises(OrderError, match="on_train_end"):
            call()
    with pytest.raises(OrderError, match=r"quantization\.fit"):
        Model(Mlp()).export(tmp_path / "a.onnx", export)
    with pytest.raises(OrderError, match="prepare_compression"):
        finished(Mlp).callbacks.on_step_begin(0)
    with pytest.raises(OrderError, match="No batch"):
        finished(Mlp, steps=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "confs", "message"),
    [
        (Mlp(), PostTrainingQuantConfig(), r"quantization\.fit"),
        (Mlp(), {"approach": "qat"}, "Expected confs"),
        (Mlp(), [], "confs"),
        (Mlp(), [QuantizationAwareTrainingConfig()] * 2, "confs"),
        ("model.onnx", QuantizationAwareTrainingConfig(), "Expected model"),
        (nn.Sequential(nn.LayerNorm(4), nn.ReLU()), QuantizationAwareTrainingConfig(), "nothing to quantize"),
        (Mlp(), QuantizationAwareTrainingConfig(backend="ipex"), "backend"),
        (Mlp(), QuantizationAwareTrainingConfig(op_name_dict={"0": {"weight": {"dtype": "nf4"}}}), "nf4"),
    ],
)
def test_bad_input_is_refused_before_training(model, confs, message):
    with pytest.raises(InputError, match=message):
        prepare_compression(model, confs)


def test_a_config_that_leaves_everything_in_float_fails_on_the_first_batch():
    with pytest.raises(InputError, match="op_type_dict"):
        prepared(Mlp, steps=1, op_type_dict={"Linear": FP32})


def test_a_name_that_matches_nothing_is_reported_after_one_step(caplog):
    with caplog.at_level(logging.WARNING, "featherweight"):
        prepared(Mlp, steps=1, op_name_dict={"clasifier": FP32})
    assert "op_name_dict['clasifier'] has no effect" in caplog.text


def test_the_wrapper_stands_in_for_the_module():
    module = build(Residual)
    module.labels = ["cat"]
    wrapper = Model(module)
    assert Model(wrapper) is wrapper and wrapper.framework() == "pytorch" and wrapper.q_config is None
    assert wrapper.labels == ["cat"] and wrapper.head is module.head
    assert wrapper.get_all_weight_names() == [name for name, _ in wrapper.named_parameters()]
    assert wrapper.train() is wrapper and module.training and module.eval() and not wrapper.training
    nested, twin = nn.Sequential(wrapper), copy.deepcopy(wrapper)
    nested.load_state_dict(nested.state_dict())
    assert twin.double().model.head.weight.dtype == torch.float64 and module.head.weight.dtype == torch.float32
    wrapper.model = other = Mlp()
    assert torch.equal(answers(wrapper, batch(Mlp))[0], answers(other, batch(Mlp))[0])


def test_the_wrapper_reads_changes_and_counts_weights():
    wrapper = Model(nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4)))
    weight = wrapper.get_weight("0.weight")
    wrapper.update_weights("0.weight", np.eye(2, 4))
    assert wrapper.model[0].weight is weight and weight.tolist() == np.eye(2, 4).tolist()
    table, total = wrapper.report_sparsity()
    assert table.to_numpy().tolist() == [
        ["0.weight", [2, 4], 2, 6, 75.0],
        ["1.weight", [4, 2], 8, 0, 0.0],
        ["Total sparsity:", "-", 16, 6, 37.5],
    ]
    assert (list(table), total) == (["Name", "Shape", "NNZ (dense)", "NNZ (sparse)", "Sparsity(%)"], 37.5)
    with pytest.raises(InputError, match=r"nearest names are 0\.weight"):
        wrapper.get_weight("0.wieght")


def test_the_default_folder_is_the_workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "workspace", str(tmp_path / "space"))
    finished(Mlp).save()
    assert {file.name for file in (tmp_path / "space").iterdir()} == {"best_model.json", "best_model.safetensors"}


def test_importing_the_doors_loads_no_torch():
    code = "import sys, featherweight.training, featherweight.quantization; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_head_that_is_replaced_before_training_is_quantized():
    manager = prepare_compression(model := Mlp(), QuantizationAwareTrainingConfig())
    model[4] = nn.Linear(64, 3)
    train(model, manager.callbacks, [batch(Mlp)])
    manager.callbacks.on_train_end()
    assert list(manager.model.q_config["layers"]) == ["0", "2", "4"]


def test_a_parallel_wrapper_is_left_out_of_what_is_saved(tmp_path):
    manager = prepare_compression(nn.DataParallel(Mlp(), device_ids=[]), QuantizationAwareTrainingConfig())
    train(manager.model, manager.callbacks, [batch(Mlp)])
    manager.callbacks.on_train_end()
    manager.save(tmp_path)
    assert torch.equal(load(tmp_path, Mlp())(batch(Mlp)), manager.model(batch(Mlp)))


def test_layers_that_never_ran_are_reported(caplog):
    with caplog.at_level(logging.WARNING, "featherweight"):
        finished(Branching)
    assert "No call of the model reached rare, so" in caplog.text


def test_accumulated_batches_count_as_one_step():
    manager = prepare_compression(Mlp(), QuantizationAwareTrainingConfig())
    optimizer = torch.optim.SGD(manager.model.parameters(), 0.1)
    for index, (rows, label) in enumerate(LOADER):
        manager.callbacks.on_step_begin(index)
        F.cross_entropy(manager.model(rows), label).backward()
        if index % 4 == 3:
            manager.callbacks.on_before_optimizer_step()
            optimizer.step()
        manager.callbacks.on_step_end()
    assert manager.state_dict()["quantization"]["step"] == 2
