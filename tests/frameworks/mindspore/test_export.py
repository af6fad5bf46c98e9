import mindspore as ms
import numpy as np
import onnx
import pytest
from mindspore import nn, ops

from featherweight.engine.backends.mindspore.integers import IntegerLayer
from featherweight.engine.backends.mindspore.operators import to_matrix
from featherweight.engine.backends.mindspore.simulating.quantizers import SimulatedFakeQuantizerPerLayer
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of
from featherweight.engine.core.errors import OrderError
from featherweight.engine.core.rounding import PAIR_LIMIT
from featherweight.mindspore import export
from tests.frameworks.mindspore.networks import (
    NO_FOLD,
    ONE_CONV,
    Residual,
    SimQAT,
    Tiny,
    as_if_trained,
    calibrated,
    decibels,
    images,
    run_onnx,
    state,
)

EXACT = ONE_CONV | {"symmetric": True, "narrow_range": True, "per_channel": (False, True)}


@pytest.mark.parametrize(("config", "least"), [({}, 28), (ONE_CONV | {"per_channel": (False, True)}, 28), (EXACT, 45)])
def test_every_layer_ends_on_integer_kernels_with_the_learned_ranges(config, least, tmp_path, caplog):
    quantized = calibrated(as_if_trained(Residual()), config)
    before, converted = state(quantized), SimQAT().convert(quantized)
    path = export(converted, images(1), file_name=tmp_path / "model", opset_version=13)
    found, kernels = run_onnx(path, images(5))
    assert kernels == [True] * 4 and not caplog.text
    assert decibels(converted(images(5)), found) > 40 and decibels(quantized(images(5)), found) > least
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    stored = [onnx.numpy_helper.to_array(x) for x in model.graph.initializer]
    learned = {cell.deployed().scale for cell in cells_of(quantized, SimulatedFakeQuantizerPerLayer)}
    assert {float(x) for x in stored if x.dtype == np.float32 and not x.ndim} == learned
    assert model.opset_import[0].version == 13 and [x.name for x in model.graph.input] == ["images"]
    assert all(x.dtype == np.int8 for x in [*stored, *state(converted).values()] if np.squeeze(x).ndim > 1)
    np.testing.assert_equal(state(quantized), before)


@pytest.mark.parametrize("symmetric", [False, True])
def test_no_pair_of_weights_can_saturate(symmetric):
    network = Tiny()
    for layer in (network.conv, network.head):
        layer.weight.set_data(ops.abs(layer.weight) + 0.2)
    converted = SimQAT().convert(calibrated(network, {"symmetric": symmetric}))
    for layer, exact in zip(cells_of(converted, IntegerLayer), (network.conv, network.head), strict=True):
        integers = to_matrix(layer.integers.asnumpy(), 1).astype(int)
        assert 120 < np.abs(integers[..., 0::2] + integers[..., 1::2]).max() <= PAIR_LIMIT
        assert decibels(exact.weight, layer.weight) > 38


class Between(nn.Cell):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Conv2d(2, 4, 1), middle, nn.Conv2d(4, 2, 1)

    def construct(self, x):
        return self.last(self.middle(self.first(x)))


class ByMode(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(8, 8, activation="hswish")

    def construct(self, x):
        x = self.dense(x)
        return ops.max_pool2d(x + 1 if self.training else x, 2)


@pytest.mark.parametrize(
    "middle",
    [
        lambda: nn.MaxPool2d(3, 2, "pad", padding=1),
        lambda: nn.AvgPool2d((3, 2), 2, "pad", padding=(1, 0), count_include_pad=False),
        lambda: lambda x: ops.max_pool2d(x, 3, stride=2, ceil_mode=True),
        lambda: nn.AdaptiveAvgPool2d(1),
        lambda: lambda x: ops.adaptive_avg_pool2d(x, (2, 4)),
        lambda: nn.SequentialCell(nn.HSwish(), nn.Upsample((16, 12)), nn.ZeroPad2d(1), nn.Conv2dTranspose(4, 4, 3, 2)),
        lambda: ByMode(),
        lambda: nn.SequentialCell(nn.ReLU6(), nn.Dropout(p=0.1), nn.Conv2d(4, 4, 3, dilation=2, group=4)),
    ],
)
def test_what_mindspores_exporter_lacks_is_written_all_the_same(middle, tmp_path):
    converted = SimQAT().convert(calibrated(Between(middle())))
    found, kernels = run_onnx(export(converted, images(2), file_name=tmp_path / "model.onnx"), images(3))
    layers = len(cells_of(converted, IntegerLayer))
    assert sum(kernels) == layers > 1 and decibels(converted(images(3)), found) > 33


class TwoEnds(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.bn, self.shared = nn.Dense(6, 4), nn.BatchNorm1d(4), nn.Dense(4, 4)

    def construct(self, rows, tokens):
        first = self.shared(ops.relu(self.bn(self.dense(rows))))
        return first + ops.matmul(first, self.shared.weight), self.shared(tokens)


def test_several_ends_shared_weights_and_free_axes(tmp_path):
    inputs = images(4, shape=(6,)), images(4, shape=(5, 4))
    converted = SimQAT().convert(calibrated(as_if_trained(TwoEnds()), ONE_CONV, *inputs))
    axes = {"rows": {0: "n"}, "b": {0: "n"}, "y": [0]}
    path = export(
        converted, *inputs, file_name=tmp_path / "m", input_names=["rows", "b"], output_names=["y"], dynamic_axes=axes
    )
    inputs = [x[:3] for x in inputs]
    *found, kernels = run_onnx(path, *inputs)
    assert sum(kernels) == 3 and all(decibels(*pair) > 35 for pair in zip(converted(*inputs), found, strict=True))
    assert [x.name for x in onnx.load(path).graph.output] == ["y", "output_1"]


class Nested(Tiny):
    def construct(self, x):
        features = self.conv(x)
        return {"scores": self.head(ops.flatten(features)), "maps": [features, None, (ops.relu(features),)]}


def test_the_tensors_of_a_nested_result_are_the_outputs(tmp_path):
    converted = SimQAT().convert(calibrated(Nested()))
    *found, _ = run_onnx(export(converted, images(2), file_name=tmp_path / "model"), images(3))
    scores, (features, _, (positive,)) = converted(images(3)).values()
    assert all(decibels(*pair) > 35 for pair in zip((scores, features, positive), found, strict=True))


def test_a_fixed_batch_is_a_warning_unless_a_free_one_was_asked_for(tmp_path, caplog):
    converted = SimQAT().convert(calibrated(Between(lambda x: x.reshape(8, 4, 8, 8))))
    with pytest.raises(ValueError, match="those axes free"):
        export(converted, images(), file_name=tmp_path / "model", dynamic_axes={"x": [0]})
    assert not list(tmp_path.iterdir())
    assert run_onnx(export(converted, images(), file_name=tmp_path / "model"), images())[-1] == [True, True]
    assert "fixes its batch size" in caplog.text


def test_mindir_holds_integers_and_runs(tmp_path):
    network, x = nn.SequentialCell(nn.Dense(256, 512), nn.ReLU()), images(shape=(256,))
    converted = SimQAT().convert(calibrated(network, NO_FOLD, x))
    small = export(converted, x, file_name=tmp_path / "int8", file_format="MINDIR")
    assert export(network, x, file_name=tmp_path / "float.mindir").stat().st_size > 3 * small.stat().st_size
    expected = converted(x)
    ms.set_context(mode=ms.GRAPH_MODE)
    assert decibels(expected, nn.GraphCell(ms.load(str(small)))(x)) > 80


def test_convert_reads_a_checkpoint(tmp_path):
    quantized, path = calibrated(Tiny()), tmp_path / "trained.ckpt"
    ms.save_checkpoint(quantized, str(path))
    algorithm = SimQAT(NO_FOLD)
    np.testing.assert_equal(
        state(algorithm.convert(algorithm.apply(Tiny()), path)), state(algorithm.convert(quantized))
    )
    with pytest.raises(ValueError, match="does not fit the network"):
        algorithm.convert(SimQAT().apply(Tiny()), str(path))


def test_bad_conversions_and_exports_say_why(tmp_path, caplog):
    algorithm, quantized, path = SimQAT(), calibrated(Tiny(), {"quant_delay": 5}), tmp_path / "model.onnx"
    with pytest.raises(OrderError, match="no ranges"):
        algorithm.convert(algorithm.apply(Tiny()))
    converted = algorithm.convert(quantized)
    assert "within the delay" in caplog.text
    (tmp_path / "bad.ckpt").write_text("no checkpoint")
    for message, call in {
        "apply returned": lambda: algorithm.convert(Tiny()),
        "is converted": lambda: algorithm.convert(converted),
        "no such file": lambda: algorithm.convert(quantized, "missing.ckpt"),
        "damaged": lambda: algorithm.convert(quantized, tmp_path / "bad.ckpt"),
        "does not run on the example": lambda: export(converted, images(shape=(2, 4, 4)), file_name=path),
        "needs example inputs": lambda: export(converted, file_name=path),
        "file_format": lambda: export(converted, images(), file_name=path, file_format="AIR"),
        "found the folder": lambda: export(converted, images(), file_name=tmp_path),
        "dynamic_axes names 'y'": lambda: export(converted, images(), file_name=path, dynamic_axes={"y": [0]}),
        "Replace that operator": lambda: export(calibrated(Between(ops.erfc)), images(), file_name=path),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert not path.exists()
