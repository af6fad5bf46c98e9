"""What the methods and the search assume of every back end, checked on one network in each of them."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from featherweight import Model
from featherweight.config import Torch2ONNXConfig
from featherweight.engine.backends.onnx.model import OnnxModel
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.openvino.model import OpenVinoModel
from featherweight.engine.backends.openvino.runtime import OpenVinoRuntime
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.model import TorchModel
from featherweight.engine.backends.torch.runtime import TorchRuntime
from featherweight.engine.backends.torch.samples import Calls
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.placement import place
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import resolve_target
from featherweight.engine.methods.calibration import Batches
from featherweight.engine.methods.planner import Planner
from featherweight.engine.tuning.layer_times import count_kernels, layer_times
from featherweight.engine.tuning.space import Space
from tests.frameworks.wheels import is_tested
from tests.modules import Residual, answers, batch, build, sqnr

INPUTS = [batch(Residual, seed, rows=8) for seed in range(6)]
LAYERS = ["stem.0", *(f"blocks.{block}.conv{index}" for block in (0, 1) for index in (1, 2)), "head"]


def network():
    """One of the head's inputs is far larger than the others, which smoothing can mend."""
    model = build(Residual)
    with torch.no_grad():
        model.blocks[1].bn2.weight[0], model.head.weight[:, :9] = 6, model.head.weight[:, :9] / 6
    return model


def in_onnx(folder):
    Model(network()).export(folder / "float.onnx", Torch2ONNXConfig("fp32", 18, example_inputs=INPUTS[0]))
    batches = [{"x": rows.numpy()} for rows in INPUTS]
    return OnnxModel.load(folder / "float.onnx", batches[0], folder), OnnxRuntime(), batches


def in_openvino(folder):
    model, _, batches = in_onnx(folder)
    return OpenVinoModel.of(model), OpenVinoRuntime(), batches


def in_torch(folder):
    calls = Calls([Call.of(rows) for rows in INPUTS])
    batches = [calls.read([index]) for index in range(len(calls))]
    return TorchModel(network(), calls, resolve_target(None), folder), TorchRuntime(network(), calls), batches


def in_mxnet(folder):
    from featherweight.engine.backends.mxnet.library import mx
    from featherweight.engine.backends.mxnet.model import MXNetFormat
    from featherweight.engine.backends.mxnet.native import network_of
    from featherweight.engine.backends.mxnet.runtime import MXNetRuntime

    def variables(layer, *names):
        return [mx.sym.var(f"{layer}.{name}") for name in names]

    def normed(x, conv, norm, *parameters):
        options = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 16, "no_bias": "bias" not in parameters}
        x = mx.sym.Convolution(x, *variables(conv, *parameters), name=conv, **options)
        statistics = variables(norm, "weight", "bias", "running_mean", "running_var")
        return mx.sym.BatchNorm(x, *statistics, eps=1e-5, fix_gamma=False)

    def pooled(x, kind):
        return mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type=kind)

    x = pooled(normed(mx.sym.var("x"), "stem.0", "stem.1", "weight", "bias").relu(), "max")
    for block in ("blocks.0", "blocks.1"):
        inner = normed(x, f"{block}.conv1", f"{block}.bn1", "weight").relu()
        x = (normed(inner, f"{block}.conv2", f"{block}.bn2", "weight") + x).relu()
    symbol = mx.sym.FullyConnected(pooled(x, "avg"), *variables("head", "weight", "bias"), num_hidden=10, name="head")
    triple = symbol, {name: tensor.numpy() for name, tensor in network().state_dict().items()}, {}
    model = MXNetFormat.load(network_of(triple), {"x": tuple(INPUTS[0].shape)}, folder, headroom=True)
    return model, MXNetRuntime(), [{"x": rows.numpy()} for rows in INPUTS]


class Backend:
    def __init__(self, opened, folder):
        self.model, self.runtime, self.batches = opened(folder)
        self.has_dynamic_kernels = opened not in (in_mxnet, in_openvino)
        self.has_16_bit_floats = opened is in_openvino and self.runtime.settings["float precision"] != "f32"
        self.store, batches = TensorStore(folder / "store"), Batches(len(INPUTS), lambda: self.batches)
        self.planner = Planner(self.model, "", batches, resolve_target(None), self.store, Progress())

    def recipe(self, *modes):
        return Space(modes, observers=("minmax",)).first_recipe(self.model.graph, Recipe())

    def write(self, recipe):
        return self.planner.stage(recipe).model.write(self.planner.plan(recipe), self.store).path

    def fidelity(self, recipe):
        return sqnr(answers(network(), INPUTS[0]), self.runtime.open(self.write(recipe)).run(self.batches[0]).values())


OPTIONAL = [in_mxnet] * is_tested("mxnet") + [in_openvino] * bool(find_spec("openvino"))


@pytest.fixture(scope="module", params=[in_onnx, in_torch, *OPTIONAL])
def backend(request, tmp_path_factory):
    return Backend(request.param, tmp_path_factory.mktemp("contract"))


def test_layers_are_described_in_the_cores_layout(backend):
    layers = backend.model.graph.layers
    assert list(layers) == LAYERS
    assert [layer.shape for layer in layers.values()] == [(1, 16, 27), *[(1, 16, 144)] * 4, (1, 10, 144)]
    assert [layer.ends for layer in layers.values()] == [("first",), (), (), (), (), ("last",)]
    assert [layer.positions for layer in layers.values()] == [8 * 144, *[8 * 36] * 4, 8]
    np.testing.assert_array_equal(layers["head"].weights()[0], network().head.weight.detach())
    # Up to a factor per channel, since a back end may fold BatchNorm.
    kernels = network().stem[0].weight.detach().permute(0, 2, 3, 1).flatten(1)
    assert torch.cosine_similarity(torch.tensor(layers["stem.0"].weights()[0]), kernels).min() > 0.9999


def test_a_stream_gives_each_layer_its_input(backend):
    graph, model = backend.model.graph, network()
    streamed = list(backend.model.stream([graph.layers["blocks.0.conv1"].input], backend.batches))
    found = [tensors[graph.layers["blocks.0.conv1"].input] for tensors in streamed]
    assert sqnr([answers(model.stem, rows)[0] for rows in INPUTS], found) > 100


def test_the_one_rule_places_the_same_quantizers(backend):
    placement = place(backend.model.graph, set(LAYERS))
    assert (len(set(placement.quantizer.values())), len(placement.integer_nodes)) == (9, 11)


@pytest.mark.parametrize(
    ("modes", "least_db", "kernels"),
    [((), 100, (0, 6)), (("weight_only",), 30, (0, 6)), (("dynamic",), 28, (1, 5)), (("static",), 20, (6, 0))],
)
def test_each_mode_is_close_and_runs_on_its_kernels(backend, modes, least_db, kernels):
    recipe = backend.recipe(*modes)
    if modes == ("dynamic",) and not backend.has_dynamic_kernels:
        modes, least_db, kernels = (), 100, (0, 6)
    least_db = min(least_db, 35) if backend.has_16_bit_floats else least_db
    assert least_db < backend.fidelity(recipe) <= (60 if modes else np.inf)
    found = backend.runtime.kernels(backend.write(recipe), backend.batches[:2])
    assert count_kernels(found) == kernels
    assert all(layer_times(backend.model.graph, found).values())


def test_quantized_files_are_smaller(backend):
    sizes = [backend.write(backend.recipe(*modes)).stat().st_size for modes in ((), ("weight_only",))]
    assert sizes[1] < 0.5 * sizes[0]


@pytest.mark.parametrize("method", [{"rescaling": "smooth"}, {"rounding": "feedback"}, {"correct_bias": True}])
def test_each_method_reaches_the_file(backend, method):
    plain = backend.recipe("dynamic", "weight_only")
    assert backend.fidelity(replace(plain, **method)) > backend.fidelity(plain) + 0.3


def test_rewrites_leave_the_model_itself_alone(backend):
    before = backend.model.graph.layers["head"].weights()
    scales = backend.store.put({"head": np.full(144, 2, np.float32)})
    rewritten = backend.model.rewritten([Rewrite("rescale_channels", tensors=scales)], backend.store)
    np.testing.assert_array_equal(rewritten.graph.layers["head"].weights(), 2 * before)
    np.testing.assert_array_equal(backend.model.graph.layers["head"].weights(), before)
    assert backend.model.rewritten([], backend.store) is backend.model
    with pytest.raises(InputError, match="no_such"):
        backend.model.rewritten([Rewrite("no_such")], backend.store)
