"""bf16 and fp16."""

import onnx
import pytest
import torch
from onnx import TensorProto
from torch import nn

from featherweight import InputError, MixedPrecisionConfig, mix_precision
from featherweight.config import Torch2ONNXConfig
from featherweight.utils.constant import FP32
from featherweight.utils.pytorch import load
from featherweight.utils.utility import get_tuning_history
from tests.doors.builders import IMAGE, WIDTH, Loader, cnn, in_float, mlp, normal, operators, run, sqnr, tagger

ROWS = normal(24, WIDTH, seed=10)
TOKENS = torch.arange(48).reshape(4, 12)


class Tied(nn.Module):
    """Its table is also its head and is read by a plain operator, and its attention has a packed weight."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(200, WIDTH)
        self.block = nn.TransformerEncoderLayer(WIDTH, 4, 64, batch_first=True)
        self.conv, self.lstm = nn.Conv1d(WIDTH, WIDTH, 1), nn.LSTM(WIDTH, WIDTH, batch_first=True)

    def forward(self, ids):
        x = self.block(self.embed(ids) + self.embed.weight.mean(0))
        x = self.conv(x.to(self.conv.weight.dtype).transpose(1, 2)).transpose(1, 2)
        return nn.functional.linear(self.lstm(x)[0], self.embed.weight)


def decibels(expected, found):
    return 10 * torch.log10(expected.square().sum() / (found - expected).square().sum()).item()


@pytest.mark.parametrize(("precision", "dtype", "least_db"), [("bf16", torch.bfloat16, 30), ("fp16", torch.half, 48)])
@pytest.mark.parametrize("example", [None, TOKENS])
def test_a_module_runs_narrow_and_saves_loads_and_exports(tmp_path, precision, dtype, least_db, example):
    model = Tied().eval()
    result = mix_precision.fit(model, MixedPrecisionConfig(precisions=precision, example_inputs=example))
    assert {x.dtype for x in (result.embed.weight, result.conv.weight, result.block.linear1.weight)} == {dtype}
    assert {x.dtype for x in (*model.parameters(), result.block.norm1.weight, result.lstm.weight_ih_l0)} == {
        torch.float
    }
    assert result.q_config["layers"]["block.linear2"] == precision
    with torch.no_grad():
        output = result(TOKENS)
        assert output.dtype == torch.float
        assert least_db < decibels(model(TOKENS), output) < least_db + 35
        result.save(tmp_path)
        assert torch.equal(load(tmp_path, Tied())(TOKENS), output)
        assert torch.equal(load(result.state_dict(), Tied())(TOKENS), output)


def test_a_narrow_module_exports_in_float(tmp_path):
    result = mix_precision.fit(nn.Sequential(nn.Linear(WIDTH, 8)), MixedPrecisionConfig())
    rows = torch.from_numpy(ROWS)
    result.export(tmp_path / "m.onnx", Torch2ONNXConfig("fp32", example_inputs=rows))
    assert decibels(result(rows), torch.from_numpy(run(onnx.load(tmp_path / "m.onnx"), ROWS))) > 35


def test_a_layer_that_overflows_fp16_stays_in_float():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(WIDTH, 16), nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 4))
    with torch.no_grad():
        model[0].weight *= 1000
        model[1].weight *= 1000
    rows = torch.from_numpy(ROWS)
    arguments = {"eval_dataloader": Loader(ROWS, model(rows).argmax(1)), "eval_metric": {"topk": 1}}
    result = mix_precision.fit(model, MixedPrecisionConfig(precision="fp16"), **arguments)
    assert result.q_config["layers"] == {"0": "fp16", "3": "fp16"}


@pytest.mark.parametrize(
    ("precision", "kind", "least_db"), [("bf16", TensorProto.BFLOAT16, 40), ("fp16", TensorProto.FLOAT16, 55)]
)
@pytest.mark.parametrize(("model", "rows"), [(mlp(), ROWS), (cnn(), normal(4, *IMAGE)), (tagger(), TOKENS.numpy())])
def test_an_onnx_model_keeps_its_ends_and_halves(precision, kind, least_db, model, rows):
    result = mix_precision.fit(model, MixedPrecisionConfig(precisions=precision)).model
    onnx.checker.check_model(result, full_check=True)
    assert {x.data_type for x in result.graph.initializer if len(x.dims) > 1} == {kind}
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert least_db < sqnr(model, result, rows) < least_db + 35


def test_fp16_layers_in_a_row_cast_only_at_the_ends():
    conf = MixedPrecisionConfig(device="gpu", backend="onnxrt_cuda_ep", precision="fp16")
    assert operators(mix_precision.fit(mlp(), conf).model)["Cast"] == 2


def test_rules_and_the_evaluator_keep_layers_in_float(workspace):
    conf = MixedPrecisionConfig(op_name_dict={"fc1": FP32})
    assert in_float(mix_precision.fit(mlp(), conf).model) == {"fc1"}
    result = mix_precision.fit(mlp(), conf, lambda model: float(len(in_float(model)) > 1))
    assert len(in_float(result.model)) == 2
    assert (
        get_tuning_history(workspace)[0]["history"][0]["tune_cfg"]["op"]["fc2", "MatMul"]["weight"]["dtype"] == "bf16"
    )
    assert mix_precision.fit(mlp(), conf, lambda model: float(len(in_float(model)) == 3)) is None


@pytest.mark.parametrize("settings", [{"excluded_precisions": ["bf16"]}, {"backend": "ipex"}, {"device": "npu"}])
def test_what_cannot_be_done_is_an_error(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        mix_precision.fit(mlp(), MixedPrecisionConfig(**settings))
