import logging
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from featherweight import InputError
from featherweight.engine.backends.onnx.opsets import convert_opset
from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.exporting.float_export import export_module


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def session_of(model):
    proto = ir.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    return ort.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])


def assert_matches(model, module, *calls):
    session = session_of(model)
    for call in calls:
        feeds = {port.name: tensor.numpy() for port, tensor in zip(session.get_inputs(), call.tensors, strict=True)}
        for found, expected in zip(session.run(None, feeds), tensors_in(call(module)), strict=True):
            np.testing.assert_allclose(found, expected.detach().numpy(), atol=1e-5, strict=True)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def ends(model):
    return [(v.name, [getattr(x, "value", x) for x in v.shape]) for v in (*model.graph.inputs, *model.graph.outputs)]


@dataclass
class Answer:
    scores: torch.Tensor
    cache: object
    rest: tuple


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm, self.dropout = nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout()

    def forward(self, *, features, gain, offset=None, squash=False):
        scores = self.dropout(self.norm(self.body(features))) * gain
        scores = scores.tanh() if squash else scores
        return Answer(scores, object(), (None, scores, {"features": features}))


def test_keywords_flags_and_nested_results_leave_the_module_as_it_was():
    module = Keywords()
    module.norm.eval()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    call = Call.of({"gain": torch.rand(1, 3), "squash": True, "offset": None, "features": torch.randn(5, 4)})

    model = export_module(module, call)

    assert [part.training for part in module.modules()] == [True, True, False, True]
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert ends(model) == [
        ("gain", [1, 3]),
        ("features", ["batch", 4]),
        ("scores", ["batch", 3]),
        ("rest", ["batch", 3]),
        ("features_1", ["batch", 4]),
    ]
    assert_matches(model, module.eval(), call, Call.of(call.kwargs | {"features": torch.randn(1, 4)}))
    weights = model.graph.initializers["body.weight"].const_value
    assert not np.shares_memory(weights.numpy(), module.body.weight.detach().numpy())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(8, 5)
        self.rnn = nn.RNN(5, 2, nonlinearity="relu", bias=False)

    def forward(self, x, state):
        steps, (_, cell) = self.lstm(x)
        steps, state = self.gru(steps.transpose(0, 1), state)
        return self.rnn(steps)[0], cell, state


def test_recurrent_layers_stay_whole_and_free_from_an_example_of_ones():
    module = Recurrent().eval()
    calls = [Call((torch.randn(rows, steps, 3), torch.randn(1, rows, 5))) for rows, steps in ((1, 1), (3, 7))]
    axes = {"frames": {0: "rows", 1: "time"}, "state": {1: "rows"}, "y": [0]}

    model = export_module(module, calls[0], input_names=["frames"], output_names=["y"], dynamic_axes=axes, opset=14)

    recurrent = [node.op_type for node in model.graph if node.op_type in ("LSTM", "GRU", "RNN", "Loop")]
    assert recurrent == ["LSTM", "LSTM", "GRU", "RNN"]
    assert ends(model)[:3] == [
        ("frames", ["rows", "time", 3]),
        ("state", [1, "rows", 5]),
        ("y", ["y_axis_0", "rows", 2]),
    ]
    assert_matches(model, module, *calls)


def test_operators_of_newer_opsets_are_spelled_out(caplog):
    def function(x):
        first, _, last = nn.functional.layer_norm(x, (7,), torch.ones(7) * 2, torch.ones(7)).chunk(3, dim=-1)
        return nn.functional.hardswish(first).mean(1), last.reshape(x.shape[0] * x.shape[1])

    module, calls = Forward(function), [Call((torch.randn(*shape, 7),)) for shape in ((2, 3), (4, 1))]
    model = export_module(module, calls[0], dynamic_axes={"x": [0, 1]}, opset=13)
    assert (model.opset_imports[""], warnings_in(caplog)) == (13, [])
    assert_matches(model, module, *calls)
    assert_matches(convert_opset(model, 21), module, *calls)
    assert model.opset_imports[""] == 21


def test_an_operator_without_an_older_form_raises_the_opset_with_one_warning(caplog):
    module = Forward(lambda x: nn.functional.grid_sample(x, x, align_corners=True).mean(1))
    call = Call((torch.rand(2, 2, 2, 2),))
    with caplog.at_level(logging.WARNING, "featherweight"):
        model = export_module(module, call, opset=14)
    assert warnings_in(caplog) == ["Writing opset 16, since opset 14 cannot express the model's GridSample."]
    assert model.opset_imports[""] == 16
    assert_matches(model, module, call)


def test_custom_nodes_from_an_inner_mode_survive_an_older_opset():
    class Marking(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.gru:
                x = args[0]
                marked = torch.onnx.ops.symbolic("a::Mark", [x], {"site": "x"}, dtype=x.dtype, shape=x.shape, version=1)
                args = (marked, *args[1:])
            return func(*args, **kwargs or {})

    def forward(*args):
        with Marking():
            return nn.GRU.forward(module, *args)

    module = nn.GRU(3, 4)
    module.forward = forward
    model = export_module(module, Call((torch.randn(5, 2, 3),)), opset=14)
    marker = next(node for node in model.graph if node.op_type == "GRU").inputs[0].producer()
    assert (marker.domain, marker.attributes["site"].value, marker.inputs[0].name) == ("a", "x", "input")
    assert dict(model.opset_imports) == {"": 14, "a": 1}


@pytest.mark.parametrize("rows", [1, 2])
def test_a_batch_that_the_model_fixes_stays_at_the_examples_size(rows):
    module, call = Forward(lambda x: torch.stack([row * 2 for row in x])), Call((torch.randn(rows, 3),))
    assert ends(export_module(module, call)) == [("x", [rows, 3]), ("output", [rows, 3])]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (2, {"dynamic_axes": {"x": [0]}}, "Axis 0 of 'x' should be free, but the model fixes it at 2"),
        (1, {"dynamic_axes": {"x": [0]}}, "Axis 0 of 'x' should be free, but the model fixes it at 1"),
        (2, {"dynamic_axes": {"y": [0]}}, r"names 'y', but the inputs are \['x'\]"),
        (2, {"dynamic_axes": {"x": [2]}}, "axis 2 of 'x', which has 2 axes"),
        (2, {"input_names": ["a", "b"]}, "at most 1 input_names"),
        (2, {"output_names": ["x"]}, "no other input or output has"),
        (2, {"opset": 12}, "opset from 13"),
        (2, {"opset": 99}, "opset from 13"),
    ],
)
def test_bad_options_are_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        export_module(Forward(lambda x: x.reshape(rows * 3)), Call((torch.randn(rows, 3),)), **options)


class Branch(nn.Module):
    def forward(self, x):
        return x if x.sum().item() > 0 else -x


class ThroughNumpy(nn.Module):
    def forward(self, x):
        return torch.from_numpy(np.sort(x.numpy()))


class Unsupported(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x)


@pytest.mark.parametrize(
    ("kind", "source", "fix"),
    [
        (Branch, "x.sum().item()", "torch.where"),
        (ThroughNumpy, "x.numpy()", "NumPy"),
        (Unsupported, "eigvalsh(x)", "eigh"),
    ],
)
def test_a_refusal_quotes_the_users_line_and_prints_nothing(kind, source, fix, capfd):
    module = nn.Sequential(kind())
    with pytest.raises(InputError) as refused:
        export_module(module, Call((torch.randn(2, 3, 3),)))
    place, line, advice = str(refused.value).splitlines()
    assert place.endswith(f"{__file__}, line {kind.forward.__code__.co_firstlineno + 1}:")
    assert source in line and fix in advice
    assert module.training and capfd.readouterr() == ("", "")


class Packed(nn.LSTM):
    def forward(self, x, lengths):
        return super().forward(nn.utils.rnn.pack_padded_sequence(x, lengths))[1]


def test_recurrent_forms_that_onnx_lacks_are_named():
    steps = torch.randn(4, 2, 3)
    with pytest.raises(InputError, match="no packed sequences"):
        export_module(Packed(3, 4), Call((steps, torch.tensor([4, 2]))), dynamic_axes={})
    with pytest.raises(InputError, match="no proj_size"):
        export_module(nn.LSTM(3, 4, proj_size=2), Call((steps,)), dynamic_axes={})
