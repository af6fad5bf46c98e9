import subprocess
import sys

import numpy as np
import pytest

from featherweight import InputError, Metric, Model, PostTrainingQuantConfig, quantization
from featherweight.adaptor.mxnet import MxNetAdaptor
from featherweight.config import AccuracyCriterion
from featherweight.experimental import Quantization, common
from featherweight.utils.utility import recover
from tests.frameworks.mxnet import networks
from tests.frameworks.mxnet.networks import Residual, answers, exact, filled, images, integer_layers, mx, sqnr, triple

ROWS = images(0, 30)
LOADER = [(mx.nd.array(ROWS[start : start + 10]), None) for start in (0, 10, 20)]
FP32 = {"activation": {"dtype": ["fp32"]}}


def test_a_block_is_tuned_on_a_metric_and_comes_back_from_its_history_and_its_q_config(workspace):
    block = filled(Residual())
    data = mx.io.NDArrayIter(ROWS, answers(block, ROWS)[0].argmax(1), batch_size=8)
    recipes = {"smooth_quant": True, "fast_bias_correction": True, "weight_correction": True}
    conf = PostTrainingQuantConfig(accuracy_criterion=AccuracyCriterion(tolerable_loss=0.1), recipes=recipes)
    result = quantization.fit(block, conf, data, eval_dataloader=data, eval_metric=mx.metric.Accuracy())
    found = answers(result.model, ROWS)
    assert (result.report.original.score, result.report.result.integer_kernels) == (1, 4)
    assert result.report.result.score == np.mean(found[0].argmax(1) == answers(block, ROWS)[0].argmax(1))
    adaptor, trial = MxNetAdaptor({}), recover(block, workspace, -1)
    np.testing.assert_array_equal(answers(trial.model, ROWS), found)
    for wrapper in (result, trial):
        again = adaptor.recover_tuned_model(filled(Residual("renamed_")), wrapper.q_config)
        np.testing.assert_array_equal(answers(again.model, ROWS), found)
    adaptor.set_tensor(trial, {"net_dense0_bias": block.head.bias.data() + 1})
    changed = answers(adaptor.recover_tuned_model(block, trial.q_config).model, ROWS)
    np.testing.assert_allclose(changed[0], found[0] + 1, atol=0.02)
    with pytest.raises(InputError, match="of another model"):
        recover(filled(mx.gluon.nn.Dense(2)), workspace, -1)
    block.head.weight.set_data(block.head.weight.data() * 2)
    for wrapper in (result, trial):
        with pytest.raises(InputError, match="other weights"):
            adaptor.recover_tuned_model(block, wrapper.q_config)


def test_a_harmful_layer_goes_back_to_float():
    def with_an_outlier(x):
        """One channel drowns the others, and the layer that reads it ignores it."""
        return networks.conv(networks.relu(networks.conv(networks.relu(networks.conv(x, "calm")), "loud")), "deaf")

    model = _, args, _ = triple(with_an_outlier)
    args["loud_bias"][0], args["deaf_weight"][:, 0] = 1000, 0
    expected, kinds = exact(model, ROWS), []

    def closeness(candidate):
        kinds.append(type(candidate))
        return min(sqnr(expected, answers(candidate, ROWS)), 25)

    result = quantization.fit(model, PostTrainingQuantConfig(), LOADER, eval_func=closeness)
    assert (integer_layers(result.model), set(kinds)) == (["calm"], {tuple})
    assert {layer.precision for layer in result.report.layers} == {"static", "float"}


def test_calib_func_and_the_names_of_mxnets_own_quantizer():
    block = filled(Residual())
    block.hybridize()
    conf = PostTrainingQuantConfig(op_name_dict={"sg_mkldnn_conv_bn_0": FP32}, op_type_dict={"Dense": FP32})
    result = quantization.fit(Model(block), conf, calib_func=lambda model: [model(rows) for rows, _ in LOADER])
    assert sorted(integer_layers(result.model)) == ["net_conv1_fwd", "net_conv2_fwd"]
    assert sqnr(answers(block, ROWS), answers(result.model, ROWS)) > 25
    assert not block._forward_pre_hooks


def test_the_yaml_component(tmp_path):
    (tmp_path / "conf.yaml").write_text(
        """
model: {name: residual, framework: mxnet}
quantization:
  calibration: {sampling_size: 20}
  op_wise: {net_conv0_fwd: {activation: {dtype: [fp32]}}}
evaluation:
  accuracy: {metric: {topk: 1}}
tuning:
  accuracy_criterion: {relative: 0.1}
"""
    )
    block, quantizer = filled(Residual()), Quantization(str(tmp_path / "conf.yaml"))
    labels = answers(block, ROWS)[0].argmax(1)
    quantizer.model = common.Model(block)
    quantizer.calib_dataloader = mx.io.NDArrayIter(ROWS, labels, batch_size=8)
    quantizer.eval_dataloader = common.DataLoader(mx.gluon.data.ArrayDataset(mx.nd.array(ROWS), labels), batch_size=8)
    result = quantizer.fit()
    assert (len(integer_layers(result.model)), result.report.original.score) == (3, 1)


def test_weights_alone_make_a_smaller_checkpoint(tmp_path):
    model = triple(networks.perceptron)
    Model(model).save(tmp_path / "float")
    metric = Metric("MSE", compare_label=False)
    conf = PostTrainingQuantConfig(
        approach="weight_only", accuracy_criterion=AccuracyCriterion(False, "absolute", 1e-3)
    )
    result = quantization.fit(tmp_path / "float-symbol.json", conf, eval_dataloader=LOADER, eval_metric=metric)
    result.save(tmp_path / "small")
    assert (tmp_path / "small-0000.params").stat().st_size < 0.35 * (tmp_path / "float-0000.params").stat().st_size
    found = answers(mx.model.load_checkpoint(str(tmp_path / "small"), 0), ROWS)
    assert result.report.result.score == pytest.approx(np.mean((exact(model, ROWS)[0] - found[0]) ** 2), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"op_name_dict": {"stme": FP32}}, {"calib_dataloader": LOADER}, "'stme'.*The layers are 'stem'"),
        ({"approach": "dynamic"}, {}, "no dynamic quantization"),
        ({"approach": "weight_only"}, {}, "Pass a calib_dataloader"),
        ({}, {"calib_func": print}, "cannot calibrate a symbol"),
    ],
)
def test_bad_input(settings, arguments, message):
    with pytest.raises(InputError, match=message):
        quantization.fit(triple(networks.tied), PostTrainingQuantConfig(**settings), **arguments)


def test_a_block_that_cannot_be_traced():
    class Eager(mx.gluon.Block):
        def forward(self, x):
            return x / x.shape[0]

    with pytest.raises(InputError, match="Eager cannot be traced"):
        quantization.fit(Eager(), PostTrainingQuantConfig(), LOADER)


def test_the_shims_leave_numpy_and_onnx_as_they_were():
    program = """
import sys, numpy, onnx
before = set(vars(numpy)), hasattr(onnx, "mapping"), "onnx.mapping" in sys.modules
from featherweight.engine.backends.mxnet.library import older_onnx
with older_onnx():
    from onnx import mapping
import mxnet
assert "bool" not in vars(numpy) and before[0] <= set(vars(numpy))
assert before[1:] == (hasattr(onnx, "mapping"), "onnx.mapping" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
