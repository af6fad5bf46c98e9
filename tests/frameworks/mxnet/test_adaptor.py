import json
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from featherweight import InputError, Metric, Model
from featherweight.adaptor import FRAMEWORKS
from featherweight.adaptor.mxnet import MxNetAdaptor
from featherweight.engine.core.errors import OrderError
from tests.frameworks.mxnet import networks
from tests.frameworks.mxnet.networks import Residual, answers, exact, filled, images, integer_layers, mx, sqnr, triple

ROWS = np.concatenate([images(seed) for seed in range(4)])[:30]
FP32 = {"activation": {"dtype": "fp32"}}


@pytest.fixture
def adaptor():
    return MxNetAdaptor({"device": "cpu", "approach": "post_training_static_quant", "random_seed": 1})


@pytest.fixture(scope="module")
def block():
    return filled(Residual())


def labels_of(block):
    """A third of them are not the model's answer."""
    return (answers(block, ROWS)[0].argmax(1) + (np.arange(len(ROWS)) % 3 == 0)) % 10


def data_loader(labels=None):
    labels = np.zeros(len(ROWS)) if labels is None else labels
    return mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(ROWS, labels.astype(np.float32)), batch_size=8)


def data_iter(labels=None):
    """Its last batch is padded."""
    return mx.io.NDArrayIter(ROWS, labels, batch_size=8)


@pytest.mark.parametrize("loader", [data_loader, data_iter])
def test_quantize_keeps_the_kind_of_model_and_leaves_the_original(adaptor, block, loader):
    for model in (block, triple(networks.perceptron)):
        before = answers(model, ROWS)
        quantized = adaptor.quantize({}, Model(model), loader()).model
        assert isinstance(quantized, mx.gluon.HybridBlock if model is block else tuple)
        assert len(integer_layers(quantized)) == (4 if model is block else 6)
        for rows in (30, 3, 30):  # the kernels keep what they first see
            assert 24 < sqnr([before[0][:rows]], answers(quantized, ROWS[:rows])) < 60
        np.testing.assert_array_equal(answers(model, ROWS), before)
    assert not block._cached_graph


def test_a_tune_cfg_made_of_the_capabilities(adaptor, block):
    capability = adaptor.query_fw_capability(Model(block))
    kinds = [kind for _, kind in capability["opwise"]]
    assert kinds == ["quantize_output", *["_sg_mkldnn_conv"] * 3, "_sg_mkldnn_fully_connected"]
    assert set(capability["optypewise"]) == set(kinds)
    int8, fp32 = capability["opwise"]["sg_mkldnn_conv_bn_0", "_sg_mkldnn_conv"]
    assert (int8["activation"]["quant_mode"], int8["weight"]["dtype"], fp32["weight"]) == (
        "static",
        ["int8"],
        {"dtype": "fp32"},
    )
    chosen = {key: options[0] for key, options in capability["opwise"].items()}
    chosen["sg_mkldnn_conv_bn_0", "_sg_mkldnn_conv"] = fp32
    quantized = adaptor.quantize({"op": chosen, "calib_iteration": 2}, block, data_loader())
    assert sorted(integer_layers(quantized.model)) == ["net_conv1_fwd", "net_conv2_fwd", "net_dense0_fwd"]


def test_calibration_follows_the_algorithm_and_the_number_of_batches(adaptor, block):
    growing = [(images(0, 16), None), (images(1, 16) * 5, None)]

    def highest(**tune_cfg):
        return adaptor.quantize(tune_cfg, block, growing).q_config["th_dict"]["data"][1]

    assert highest(calib_iteration=1) == highest(calib_sampling_size=3) == pytest.approx(growing[0][0].max(), rel=0.01)
    assert highest(calib_iteration=2) == pytest.approx(growing[1][0].max(), rel=0.01)
    growing[0][0][0, 0, 0, 0] = 60
    assert highest(op={("data", "quantize_output"): {"activation": {"algorithm": "kl"}}}) < 0.6 * highest()


def test_the_constructors_loader_is_the_default(block):
    assert integer_layers(FRAMEWORKS["mxnet"]({"q_dataloader": data_iter()}).quantize({}, block, None).model)


@pytest.mark.parametrize("loader", [data_loader, data_iter])
def test_evaluate_gives_one_result_or_a_list(adaptor, block, loader):
    data = loader(labels_of(block))
    assert adaptor.evaluate(block, data, metrics=[Metric("topk", k=1)]) == pytest.approx(2 / 3)
    assert adaptor.evaluate(block, data, metrics=[mx.metric.Accuracy(), {"topk": 1}]) == pytest.approx([2 / 3] * 2)
    assert adaptor.evaluate(block, data, metrics=[{"topk": 1}], iteration=1) == 5 / 8
    assert adaptor.evaluate(block, data) == 0
    assert len(list(data)) == 4


def test_evaluate_postprocesses_and_measures_each_batch(adaptor, block):
    calls = []

    class Measurer:
        def start(self):
            calls.append("start")

        def end(self):
            calls.append("end")

    def postprocess(sample):
        calls.append("postprocess")
        return np.roll(sample[0], 1, axis=1), sample[1]

    score = adaptor.evaluate(block, data_loader(labels_of(block)), postprocess, [{"topk": 1}], Measurer())
    assert (score, calls) == (pytest.approx(1 / 3), ["start", "end", "postprocess"] * 4)


def test_evaluate_compares_with_the_baselines_outputs(adaptor, block):
    quantized, metrics = adaptor.quantize({}, block, data_loader()), [Metric("MSE", compare_label=False)]
    with pytest.raises(OrderError, match="fp32_baseline=True"):
        adaptor.evaluate(quantized, data_loader(), metrics=metrics)
    assert adaptor.evaluate(block, data_loader(), metrics=metrics, fp32_baseline=True) == 0
    error = np.mean((answers(block, ROWS)[0] - answers(quantized.model, ROWS)[0]) ** 2)
    assert adaptor.evaluate(quantized, data_loader(), metrics=metrics) == pytest.approx(error, rel=0.01)


def test_evaluate_writes_events(adaptor, block, workspace):
    data = data_loader(labels_of(block))
    for model, run in ((block, "baseline"), (adaptor.quantize({}, block, data), "tune_1")):
        score = adaptor.evaluate(model, data, metrics=[{"topk": 1}], tensorboard=True, fp32_baseline=model is block)
        events = EventAccumulator(str(workspace / "tensorboard" / "eval" / run)).Reload()
        assert events.Scalars("score/0")[0].value == pytest.approx(score)
        assert events.Histograms("net_dense0_fwd/output")[0].histogram_value.num == 80
        assert "net_conv0_fwd/net_conv0_weight" in events.Tags()["histograms"]


@pytest.mark.parametrize("shape", networks.SHAPES)
def test_inspect_gives_real_values_under_the_float_models_names(adaptor, shape):
    model = triple(shape)
    quantized = adaptor.quantize({}, model, data_iter())
    expected, found = (adaptor.inspect_tensor(x, data_iter(), [], [1], "all") for x in (model, quantized))
    assert expected["activation"][0].keys() == found["activation"][0].keys() == found["weight"].keys()
    for layer, parameters in expected["weight"].items():
        assert sqnr([expected["activation"][0][layer][layer]], [found["activation"][0][layer][layer]]) > 22
        assert sqnr(parameters.values(), [found["weight"][layer][name] for name in parameters]) > 32


def test_inspect_chooses_nodes_and_batches_and_saves_them(adaptor, block, tmp_path):
    nodes = [("sg_mkldnn_conv_bn_0", "_sg_mkldnn_conv"), "net_dense0_fwd", "data"]
    found = adaptor.inspect_tensor(block, data_iter(), nodes, [2, 4], "all", True, tmp_path / "new")
    second, last = found["activation"]
    stem = mx.nd.relu(block.first(block.stem(mx.nd.array(ROWS[8:16])))).asnumpy()
    np.testing.assert_allclose(second["net_conv0_fwd"]["net_conv0_fwd"], stem, atol=1e-5)
    np.testing.assert_allclose(last["net_dense0_fwd"]["net_dense0_fwd"], answers(block, ROWS[24:])[0], atol=1e-4)
    np.testing.assert_array_equal(last["data"]["data"], ROWS[24:])
    saved = np.load(tmp_path / "new" / "inspect_result.npz")
    np.testing.assert_array_equal(saved["activation/2/net_conv0_fwd"], second["net_conv0_fwd"]["net_conv0_fwd"])
    np.testing.assert_array_equal(saved["weight/net_dense0_fwd/net_dense0_bias"], block.head.bias.data().asnumpy())
    assert len(adaptor.inspect_tensor(block, data_iter())["activation"]) == 4
    configured = adaptor.inspect_tensor(block, None, inspect_type="weight", quantization_cfg={"op": {nodes[0]: FP32}})
    assert list(configured["weight"]) == ["net_conv0_fwd"]


@pytest.mark.parametrize("shape", [networks.projected_shortcut, networks.perceptron, networks.tied])
def test_each_parameter_can_be_set_in_a_quantized_model(adaptor, shape):
    symbol, args, auxs = model = triple(shape)
    quantized, rng = adaptor.quantize({}, model, data_iter()), np.random.default_rng(0)
    new = {name: x.asnumpy() * rng.uniform(0.6, 1, x.shape).astype(np.float32) for name, x in args.items()}
    adaptor.set_tensor(quantized, new)
    expected = exact((symbol, {name: mx.nd.array(x) for name, x in new.items()}, auxs), ROWS)
    assert sqnr(expected, answers(quantized.model, ROWS)) > 22 > sqnr(expected, exact(model, ROWS))


def test_saved_recovered_and_changed_models_in_a_new_process(adaptor, block, tmp_path):
    quantized = adaptor.quantize({"op": {("net_conv0_fwd", "Convolution"): FP32}}, block, data_loader())
    expected = answers(quantized.model, ROWS)[0]  # after which its kernels hold the old bias
    adaptor.save(quantized, tmp_path / "saved")
    (tmp_path / "q_config.json").write_text(json.dumps(quantized.q_config))
    bias = block.head.bias.data().asnumpy() + np.arange(10)
    assert adaptor.set_tensor(quantized, {"net_dense0_bias": bias}) is quantized
    np.testing.assert_allclose(answers(quantized.model, ROWS)[0], expected + np.arange(10), atol=0.02)
    changed = answers(adaptor.recover_tuned_model(block, quantized.q_config).model, ROWS)
    np.testing.assert_array_equal(changed, answers(quantized.model, ROWS))
    adaptor.save(quantized, tmp_path / "changed")
    np.save(tmp_path / "rows.npy", ROWS)
    program = """
import json, sys, numpy as np
np.bool = np.bool_
import mxnet as mx
folder = sys.argv[1]
run = lambda block: block(mx.nd.array(np.load(f"{folder}/rows.npy"))).asnumpy()
load = lambda name: mx.gluon.SymbolBlock.imports(f"{folder}/{name}-symbol.json", "data", f"{folder}/{name}-0000.params")
found = {name: run(load(name)) for name in ("saved", "changed")}
assert "featherweight" not in sys.modules
from featherweight.adaptor.mxnet import MxNetAdaptor
from tests.frameworks.mxnet.networks import Residual, filled
q_config = json.load(open(f"{folder}/q_config.json"))
found["recovered"] = run(MxNetAdaptor({}).recover_tuned_model(filled(Residual("renamed_")), q_config).model)
np.savez(f"{folder}/found.npz", **found)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, cwd=networks.ROOT)
    found = np.load(tmp_path / "found.npz")
    for name, wanted in {"saved": expected, "recovered": expected, "changed": changed[0]}.items():
        np.testing.assert_array_equal(found[name], wanted)


def test_a_block_keeps_its_inputs_and_the_nesting_of_its_outputs(adaptor):
    class Pair(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.left, self.right = mx.gluon.nn.Dense(8), mx.gluon.nn.Dense(8)

        def hybrid_forward(self, F, first, second=None):
            late = self.right(second)
            return late, [self.left(first) + late]

    block, inputs = filled(Pair(), ROWS, ROWS[:, 0]), (mx.nd.array(ROWS), mx.nd.array(ROWS[:, 0]))
    for loader in ([(inputs, 0)], [(*inputs, 0)], mx.io.NDArrayIter({"a": ROWS, "b": ROWS[:, 0]}, batch_size=8)):
        (late, [total]), (wanted, [wanted_total]) = adaptor.quantize({}, block, loader).model(*inputs), block(*inputs)
        assert 25 < sqnr([wanted.asnumpy(), wanted_total.asnumpy()], [late.asnumpy(), total.asnumpy()]) < 60


def test_a_symbol_that_takes_one_batch_size(adaptor):
    model = triple(lambda x: networks.dense(mx.sym.reshape(networks.conv(x, "stem"), (8, 1024)), "head"))
    quantized = adaptor.quantize({}, model, data_iter())
    adaptor.evaluate(model, data_iter(), fp32_baseline=True)
    assert 0 < adaptor.evaluate(quantized, data_iter(), metrics=[Metric("MSE", compare_label=False)]) < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, m, q: a.quantize({}, m, data_iter(), q_func=print), "q_func is not supported"),
        (lambda a, m, q: a.quantize({"op": {("net_conv0_fw", "x"): FP32}}, m, data_iter()), "mean net_conv0_fwd"),
        (lambda a, m, q: a.quantize({"op": {"net_conv0_fwd": {"weight": {"dtype": "bf16"}}}}, m, data_iter()), "bf16"),
        (lambda a, m, q: a.quantize({}, q, data_iter()), "already quantized"),
        (lambda a, m, q: a.quantize({}, m, []), "no rows"),
        (lambda a, m, q: a.quantize({}, m, None), "dataloader"),
        (lambda a, m, q: a.quantize({}, m, [(ROWS[:, :2], 0)]), r"does not run on this data \(data\[1, 2, 8, 8\]"),
        (lambda a, m, q: a.quantize({}, Residual(), data_iter()), "has no values yet"),
        (lambda a, m, q: a.quantize({}, "model.onnx", data_iter()), "found no file"),
        (lambda a, m, q: a.quantize({}, mx.sym.var("data"), data_iter()), r"\(symbol, args, auxs\)"),
        (lambda a, m, q: a.evaluate(m, [(ROWS[:, :2], 0)]), "Shape inconsistent"),
        (lambda a, m, q: a.inspect_tensor(m, data_iter(), ["dense0"]), "'dense0'.*net_dense0_fwd"),
        (lambda a, m, q: a.inspect_tensor(q, data_iter(), ["net_batchnorm0_fwd"]), "kernel of net_conv0_fwd"),
        (lambda a, m, q: a.inspect_tensor(m, data_iter(), [], [0]), "iteration_list"),
        (lambda a, m, q: a.inspect_tensor(m, data_iter(), [], [5]), "ends before"),
        (lambda a, m, q: a.inspect_tensor(m, data_iter(), inspect_type="bias"), "inspect_type"),
        (lambda a, m, q: a.set_tensor(q, {"net_dense0_bias": np.ones(9)}), r"shape \(10,\), found \(9,\)"),
        (lambda a, m, q: a.set_tensor(q, {"net_dense_bias": np.ones(10)}), "mean net_dense0_bias"),
        (lambda a, m, q: a.set_tensor(q, {"net_dense0_bias": np.full(10, np.nan)}), "finite"),
        (lambda a, m, q: a.set_tensor(q.model, {}), "MXNetModel"),
        (lambda a, m, q: a.recover_tuned_model(triple(networks.tied), q.q_config), "of another model"),
        (lambda a, m, q: a.recover_tuned_model(m, {"th_dict": {}}), "quantize the model again"),
        (lambda a, m, q: a.recover_tuned_model(m, q.q_config | {"version": 2}), "Upgrade"),
        (lambda a, m, q: a.save(q, "folder/"), "folder/model"),
        (lambda a, m, q: MxNetAdaptor({"device": "gpu"}), "device"),
        (lambda a, m, q: MxNetAdaptor({"approach": "post_training_dynamic_quant"}), "static"),
    ],
)
def test_bad_input(adaptor, block, quantized, call, message):
    with pytest.raises(InputError, match=message):
        call(adaptor, block, quantized)


@pytest.fixture(scope="module")
def quantized(block):
    return MxNetAdaptor({}).quantize({}, block, data_iter())


def test_settings_that_cannot_work_warn(block, caplog):
    tune_cfg = {"op": {"net_conv0_fwd": {"weight": {"granularity": "per_tensor"}}}, "calib_iterations": 1}
    MxNetAdaptor({"devise": "cpu"}).quantize(tune_cfg, block, data_iter())
    assert all(word in caplog.text for word in ("devise", "calib_iterations", "per_tensor"))
