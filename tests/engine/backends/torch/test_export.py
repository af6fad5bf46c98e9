import numpy as np
import onnx
import pytest
import torch

from featherweight import InputError
from featherweight.config import Torch2ONNXConfig
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.torch.integers.converted import converted_of
from featherweight.engine.tuning.layer_times import count_kernels
from tests.modules import (
    Functional,
    Mlp,
    Mobile,
    Recurrent,
    Residual,
    Translator,
    Twice,
    answers,
    batch,
    finished,
    sqnr,
)


def exported(manager, kind, path, **settings):
    manager.export(path, Torch2ONNXConfig(example_inputs=batch(kind, rows=2), input_names=["x"], **settings))
    onnx.checker.check_model(path, full_check=True)
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def agreement(manager, path, inputs):
    return sqnr(answers(manager.model, inputs), OnnxRuntime().open(path).run({"x": inputs.numpy()}).values())


@pytest.mark.parametrize(
    ("kind", "kernels"),
    [(Residual, (6, 0)), (Mobile, (3, 1)), (Functional, (5, 0)), (Translator, (8, 0)), (Twice, (2, 0))],
)
def test_the_file_runs_the_modules_integers_at_any_batch_size(kind, kernels, tmp_path):
    manager, path, inputs = finished(kind), tmp_path / "model.onnx", batch(kind, 9, rows=5)
    arrays = exported(manager, kind, path)
    assert agreement(manager, path, inputs) > 30
    assert count_kernels(OnnxRuntime().kernels(path, [{"x": inputs.numpy()}])) == kernels
    assert not [name for name, array in arrays.items() if array.dtype == np.float32 and array.size > 200]
    trained = converted_of(manager.model.model).program.quantizers
    scales = {arrays[node.input[1]].item() for node in onnx.load(path).graph.node if node.op_type == "QuantizeLinear"}
    assert scales == {quantizer.scale for quantizer in trained.values()}
    assert [entry.version for entry in onnx.load(path).opset_import if not entry.domain] == [14]


def test_recurrent_layers_keep_a_free_length(tmp_path):
    manager, path, inputs = finished(Recurrent), tmp_path / "model.onnx", torch.randn(3, 11, 15)
    arrays = exported(manager, Recurrent, path, dynamic_axes={"x": {0: "batch", 1: "steps"}})
    assert agreement(manager, path, inputs) > 30
    assert [node.op_type for node in onnx.load(path).graph.node].count("DynamicQuantizeLSTM") == 2
    assert not [name for name, array in arrays.items() if array.dtype == np.float32 and array.size > 400]


def test_groups_keep_one_scale_each(tmp_path):
    weights = {"bits": 4, "group_size": 16, "scheme": "asym", "dtype": "uint8"}
    manager, path = finished(Translator, op_type_dict={".*": {"weight": weights}}), tmp_path / "model.onnx"
    arrays = exported(manager, Translator, path)
    assert agreement(manager, path, batch(Translator, 9)) > 80
    assert arrays["head:scale"].size == 160 * 32 / 16


def test_fp32_has_the_rounded_weights_and_no_quantizer(tmp_path):
    manager, path = finished(Mlp), tmp_path / "model.onnx"
    arrays = exported(manager, Mlp, path, dtype="fp32")
    assert agreement(manager, path, batch(Mlp)) > 25
    assert {array.dtype for array in arrays.values()} == {np.dtype(np.float32)}


def test_a_model_that_cannot_be_exported_names_its_line_and_goes_on_working(tmp_path):
    class Choosing(Mlp):
        def forward(self, x):
            return super().forward(x if x.mean() > 0 else -x)

    manager = finished(Choosing)
    expected = answers(manager.model, batch(Mlp))
    with pytest.raises(InputError, match=r"(?s)test_export\.py.*if x\.mean\(\) > 0"):
        exported(manager, Choosing, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
    torch.testing.assert_close(answers(manager.model, batch(Mlp)), expected)


def test_wrong_example_inputs_are_named(tmp_path):
    with pytest.raises(InputError, match="does not run on example_inputs"):
        exported(finished(Mlp), Residual, tmp_path / "model.onnx")
