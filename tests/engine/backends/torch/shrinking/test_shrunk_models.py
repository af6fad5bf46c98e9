"""Shrinking together with quantization, saving and export."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import featherweight
from featherweight.config import QuantizationAwareTrainingConfig, Torch2ONNXConfig
from featherweight.engine.backends.torch.integers.converted import converted_of
from featherweight.engine.backends.torch.integers.integer_walk import IntegerWalk
from featherweight.engine.backends.torch.integers.program import LayerProgram
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.shrinking.integers import cut_rounded
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.core.errors import OrderError
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.pipeline.shrink import shrink
from featherweight.training import prepare_compression
from featherweight.utils.pytorch import load
from tests.engine.backends.torch.shrinking.helpers import assert_same, outputs, prune

IMAGES = torch.randn(8, 3, 6, 6, generator=torch.Generator().manual_seed(1))


def network(width=16):
    return nn.Sequential(
        *(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU()),
        *(nn.Conv2d(width, width, 1, groups=width), nn.ReLU()),
        *(nn.Conv2d(width, 12, 3, bias=False), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(48, 4)),
    )


def pruned():
    model = network()
    nn.init.uniform_(model[1].bias, 0.2, 1)
    prune(model[0], [0, 3, 4, 9])
    prune(model[5], [1, 2, 7])
    return model.eval()


def quantized(model, finish=True):
    manager = prepare_compression(model.train(), QuantizationAwareTrainingConfig())
    manager.callbacks.on_train_begin()
    for step in range(3):
        manager.callbacks.on_step_begin(step)
        model(IMAGES)
        manager.callbacks.on_step_end()
    if finish:
        manager.callbacks.on_train_end()
    return model


def noise(expected, found):
    return float(np.linalg.norm(np.asarray(expected) - np.asarray(found)) / np.linalg.norm(np.asarray(expected)))


def test_a_converted_module_stays_converted():
    model = quantized(pruned())
    small = shrink(model, IMAGES)
    assert (small[3].groups, small[5].weight.shape, model[5].weight.shape) == (12, (9, 12, 3, 3), (12, 16, 3, 3))
    assert converted_of(small).program.to_json() == converted_of(model).program.to_json()
    rows = [i for i in range(16) if i not in (0, 3, 4, 9)]
    assert np.array_equal(small[0].weight.rounded.integers, model[0].weight.rounded.integers[:, rows])
    walks = []
    for module in (model, small):
        converted_of(module).make_walk = lambda *args: walks.append(IntegerWalk(*args)) or walks[-1]
    assert noise(*outputs(model, IMAGES), *outputs(small, IMAGES)) < 0.02
    assert walks[0].kernel_calls == walks[1].kernel_calls


def test_a_constant_is_folded_as_its_quantizer_leaves_it():
    model = nn.Sequential(nn.Flatten(), nn.Linear(108, 8), nn.ReLU(), nn.Linear(8, 4))
    prune(model[1], [6, 7], bias=0.1234)  # the last pair, so that no weight gets a new neighbour
    small = shrink(quantized(model), IMAGES)
    assert small[3].in_features == 6
    assert_same(model, small, IMAGES)


def test_new_neighbours_obey_the_limit_on_pairs():
    weights = torch.tensor([[1.0, 0, 0, 1, 0, 0.3], [1, 0, 0, -1, 0, 0.3]])
    old = Rounded.nearest("layer", weights, Layout("rows", (2, 6)), LayerProgram("static", limit_pairs=True))
    old.divisors, old.shift = np.arange(1, 7, dtype=np.float32), np.array([1, 2], np.float32)
    columns = np.array([0, 3, 4, 5])
    new = cut_rounded("layer", old, {1: columns}, 1)
    assert new.integers[0, 0, :3].tolist() == [64, 64, 0]
    assert np.array_equal(new.integers[0, 1], old.integers[0, 1, columns]) and new.scale[0, 1] == old.scale[0, 1]
    assert (new.divisors.tolist(), new.shift.tolist()) == ([1, 4, 5, 6], [1, 2])
    torch.testing.assert_close(new.dequantized(), old.dequantized()[:, columns], rtol=0, atol=0.01)
    assert cut_rounded("layer", old, {0: np.array([1])}, 1).shift.tolist() == [2]


@pytest.mark.parametrize("axis", [0, 1])
def test_weights_with_a_scale_for_each_run(axis):
    layer = LayerProgram("weight_only", Scheme(bits=8, granularity="group", group_size=4))
    old = Rounded.nearest("layer", torch.randn(12, 12), Layout("rows", (12, 12)), layer)
    kept = np.array([0, 2, 3, 5, 8, 11])
    expected = old.dequantized().index_select(axis, torch.from_numpy(kept))
    found = cut_rounded("layer", old, {axis: kept}, 1).dequantized()
    torch.testing.assert_close(found, expected, rtol=0, atol=0.02 * axis)


def test_a_simulated_module_is_refused():
    with pytest.raises(OrderError, match="on_train_end"):
        shrink(quantized(pruned(), finish=False), IMAGES)


def tuned_and_shrunk_again():
    small = shrink(pruned(), IMAGES)
    small(IMAGES).sum().backward()
    torch.optim.SGD(small.parameters(), 0.01).step()
    prune(small[0], [0])
    return shrink(small, IMAGES)


@pytest.mark.parametrize(
    "make",
    [
        tuned_and_shrunk_again,
        lambda: shrink(quantized(pruned()), IMAGES),
        lambda: quantized(shrink(pruned(), IMAGES)),
    ],
)
def test_it_reloads_onto_a_full_size_model_and_exports(make, tmp_path):
    small, fresh = make(), network()
    featherweight.Model(small).save(tmp_path / "first")
    featherweight.Model(load(tmp_path / "first", fresh)).save(tmp_path / "second")
    loaded = load(tmp_path / "second", fresh)
    assert torch.equal(*outputs(small, IMAGES), *outputs(loaded, IMAGES))
    assert repr(loaded) == repr(small) and fresh[0].out_channels == 16
    conf = Torch2ONNXConfig(dtype="int8" if converted_of(small) else "fp32", example_inputs=IMAGES)
    featherweight.Model(loaded).export(tmp_path / "model.onnx", conf)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert noise(*outputs(small, IMAGES), *session.run(None, {session.get_inputs()[0].name: IMAGES.numpy()})) < 0.03


def test_another_model_is_refused(tmp_path):
    featherweight.Model(shrink(pruned(), IMAGES)).save(tmp_path)
    with pytest.raises(featherweight.InputError, match=r"0.weight has the shape \(12, 3, 3, 3\).*\(20, 3, 3, 3\)"):
        load(tmp_path, network(20))
    with pytest.raises(featherweight.InputError, match="Only the saved model has"):
        load(tmp_path, network()[:5])
    with pytest.raises(featherweight.InputError, match="class and size"):
        load(tmp_path, nn.Sequential(nn.ReLU(), nn.Linear(3, 3)))
