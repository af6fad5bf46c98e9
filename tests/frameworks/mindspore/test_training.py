import subprocess
import sys

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

from featherweight import Model, training
from featherweight.config import QuantizationAwareTrainingConfig as Config
from featherweight.config import Torch2ONNXConfig, WeightPruningConfig
from featherweight.engine.core.errors import OrderError
from featherweight.mindspore import load
from featherweight.training import prepare_compression
from tests.frameworks.mindspore.networks import (
    TWO_CONVS,
    Residual,
    SimQAT,
    Tiny,
    decibels,
    fit,
    images,
    labelled,
    run_onnx,
    state,
)


def test_model_train_gives_the_same_in_both_modes_and_can_write_mindir(tmp_path):
    network, results = Tiny(), []
    algorithm = SimQAT(TWO_CONVS | {"freeze_bn": 2, "quant_delay": 1})
    algorithm.set_save_mindir(True)
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        algorithm.set_save_mindir_path(tmp_path / f"network{mode}")
        fit(quantized := algorithm.apply(network), labelled(4), algorithm.callbacks())
        results.append(state(quantized))
        written = nn.GraphCell(ms.load(str(tmp_path / f"network{mode}.mindir")))
        assert decibels(quantized.set_train(False)(images(16)), written(images(16))) > 30
    for name, value in results[0].items():
        np.testing.assert_allclose(results[1][name], value, rtol=0.01, atol=0.002, err_msg=name)
    assert all((results[0][name] != value).any() for name, value in state(network).items())
    assert sorted(int(value) for name, value in results[1].items() if name.endswith("step")) == [2, 4, 4, 4, 4]


def trained(manager, parameters, steps=3):
    model, optimizer, hooks, losses = manager.model, nn.SGD(parameters, 0.2), manager.callbacks, []

    def forward(x, labels):
        output = model(x)
        return hooks.on_after_compute_loss(x, output, ops.cross_entropy(output, labels))

    hooks.on_train_begin()
    for step, batch in enumerate(labelled(1) * steps):
        hooks.on_step_begin(step)
        loss, gradients = ms.value_and_grad(forward, None, optimizer.parameters)(*map(ms.Tensor, batch))
        hooks.on_before_optimizer_step()
        optimizer(gradients)
        hooks.on_step_end()
        losses.append(float(loss))
    hooks.on_train_end()
    return losses


@pytest.mark.parametrize("conf", [Config, lambda: SimQAT(TWO_CONVS)])
def test_the_manager_trains_saves_and_exports(conf, tmp_path):
    network = Tiny()
    manager = prepare_compression(conf(), network)
    with pytest.raises(OrderError, match="on_train_end"):
        manager.save(tmp_path)
    manager.load_state_dict(manager.state_dict())
    losses = trained(manager, network.trainable_params())  # the user's own parameters are the ones that train
    assert losses[-1] < 0.7 * losses[0]
    assert manager.model.q_config == {"layers": {"conv": "static", "head": "static"}}
    expected = manager.model(x := images(16))
    assert 25 < decibels(network.set_train(False)(x), expected) < 70
    manager.save(tmp_path / "saved")
    assert (load(tmp_path / "saved", Tiny())(x) == expected).all()
    for dtype in ("int8", "fp32"):
        manager.export(tmp_path / "model.onnx", Torch2ONNXConfig(dtype, example_inputs={"x": x.asnumpy()}))
        found, kernels = run_onnx(tmp_path / "model.onnx", x)
        assert kernels == [dtype == "int8"] * 2 and decibels(expected, found) > 25
    with pytest.raises(ValueError, match="does not fit"):
        load(tmp_path / "saved", Wider())
    with pytest.raises(ValueError, match="Residual has no layer conv"):
        load(tmp_path / "saved", Residual())


def test_the_wrapper_of_a_cell_goes_wherever_the_cell_does(tmp_path):
    wrapper = Model(network := Tiny())
    assert (wrapper.framework(), wrapper.model, Model(wrapper)) == ("mindspore", network, wrapper)
    assert list(wrapper.state_dict()) == list(network.state_dict())
    assert state(SimQAT().apply(wrapper)).keys() == state(SimQAT().apply(network)).keys()
    manager = prepare_compression(wrapper, Config())
    trained(manager, wrapper.trainable_params(), steps=1)
    manager.save(tmp_path)
    assert (load(tmp_path, Model(Tiny()))(images()) == manager.model(images())).all()


class Wider(Tiny):
    def __init__(self):
        super().__init__()
        self.head = nn.Dense(64, 5)


def test_the_managers_model_trains_under_model_train_and_is_converted_in_graph_mode_too():
    ms.set_context(mode=ms.GRAPH_MODE)
    manager = prepare_compression(Tiny(), Config(delay=100))
    fit(manager.model, labelled(2))
    exact = manager.model.set_train(False)(images())
    manager.callbacks.on_train_end()
    assert 25 < decibels(exact, manager.model(images())) < 70


def test_settings_by_layer(tmp_path, caplog):
    names = {"head": {"weight": {"dtype": "fp32"}}, "nothing": {"weight": {"dtype": "fp32"}}}
    conf = Config(op_type_dict={"Conv2d": {"weight": {"bits": 4}}}, op_name_dict=names)
    manager = prepare_compression(Tiny(), conf)
    trained(manager, manager.model.trainable_params(), steps=1)
    assert manager.model.q_config == {"layers": {"conv": "static"}}
    assert np.abs(manager.model.conv.integers.asnumpy()).max() == 7
    assert "op_name_dict['nothing'] has no effect" in caplog.text and "In float stay" not in caplog.text
    manager.save(tmp_path)
    assert (load(tmp_path, Tiny())(images()) == manager.model(images())).all()


def test_what_a_cell_cannot_do_is_refused(tmp_path):
    for message, conf in {
        "can only be trained for quantization": WeightPruningConfig(),
        "Expected one Quantization": [Config(), WeightPruningConfig()],
        "moving_average": Config(range_method="learned"),
        "group_size": Config(op_name_dict={"head": {"weight": {"group_size": 8}}}),
    }.items():
        with pytest.raises(ValueError, match=message):
            prepare_compression(Tiny(), conf)
    with pytest.raises(ValueError, match="Train a MindSpore cell yourself"):
        training.fit(prepare_compression(Tiny(), Config()), lambda model: None)
    ms.save_checkpoint(Tiny(), str(tmp_path / "best_model.ckpt"))
    with pytest.raises(ValueError, match="not a saved int8 network"):
        load(tmp_path, Tiny())


WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["onnxscript"]))
import mindspore as ms
from featherweight.config import QuantizationAwareTrainingConfig, Torch2ONNXConfig
from featherweight.training import prepare_compression

manager = prepare_compression(ms.nn.Dense(4, 2), QuantizationAwareTrainingConfig())
manager.callbacks.on_train_begin()
manager.model(x := ms.ops.ones((2, 4)))
manager.callbacks.on_train_end()
manager.save(sys.argv[1])
manager.export(sys.argv[1] + "/model.onnx", Torch2ONNXConfig(example_inputs=x, opset_version=18))
assert "torch" not in sys.modules
"""


def test_torch_is_not_needed(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, str(tmp_path)], check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["best_model.ckpt", "model.onnx"]
