import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from typer.testing import CliRunner

import featherweight
from featherweight import InputError
from featherweight.cli import app
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.pipeline.torch_source import open_live


def classifier():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 4))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 64), nn.Linear(64, 64)

    def forward(self, input_ids, attention_mask, labels=None):
        return {"logits": self.head((self.table(input_ids) * attention_mask[..., None]).sum(1))}


def shapes(result):
    session = ort.InferenceSession(result.model.SerializeToString())
    return {port.name: port.shape for port in (*session.get_inputs(), *session.get_outputs())}


X, Y = torch.randn(12, 64), torch.arange(12) % 4
FORMS = {
    "tensor": (lambda _: X, False),
    "float64 and labels": (lambda _: (X.double().numpy(), Y.numpy()), True),
    "a list of labels": (lambda _: (X, Y.tolist()), True),
    "dict": (lambda _: {"features": X, "label": Y}, True),
    "loader": (lambda _: DataLoader(TensorDataset(X, Y), batch_size=5), True),
    "dataset": (lambda _: TensorDataset(X, Y), True),
    "generator of samples": (lambda _: ((x, int(y)) for x, y in zip(X, Y, strict=True)), True),
    "batches with a placeholder": (lambda _: ((x, 0) for x in X.split(4)), False),
    "npz": (lambda folder: np.savez_compressed(folder / "x.npz", x=X, label=Y) or folder / "x.npz", True),
    "npy": (lambda folder: np.save(folder / "x.npy", X) or folder / "x.npy", False),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_call_is_found_in_the_data_and_no_row_is_lost(form, tmp_path):
    make, labelled = FORMS[form]
    live = open_live(classifier(), make(tmp_path), None, None, None)
    assert [str(spec) for spec in live.signature.inputs] == ["input: float32[batch, ?]"]
    (batch,) = open_dataset(live.data, live.signature, scratch=tmp_path).batches(20)
    np.testing.assert_array_equal(batch.inputs["input"], X)
    assert (batch.labels is not None) == labelled


@pytest.mark.parametrize("module", [nn.Conv1d(4, 2, 3), nn.Linear(16, 2)])
def test_samples_of_several_axes_are_not_taken_for_batches(module):
    samples = [(x.reshape(4, 16), int(y)) for x, y in zip(X, Y, strict=True)]
    assert len(open_live(module, samples, None, None, None).signature.inputs[0].shape) == 3


def test_a_wrapped_module_is_compressed_from_a_generator_and_left_as_it_was():
    module = Tokens()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    batches = (
        {"id": ["a"] * 4, "input_ids": torch.randint(50, (4, n)), "attention_mask": torch.ones(4, n, dtype=torch.int32)}
        for n in (1, 9, 4, 6)
    )
    result = featherweight.compress(SimpleNamespace(model=module), batches, goal="size")
    assert result.report.compressed and result.report.result.score >= 20
    tokens = ["batch", "tokens"]
    assert shapes(result) == {"input_ids": tokens, "attention_mask": tokens, "logits": ["batch", 64]}
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, noisy):
        self.calls += 1
        return x + torch.rand_like(x) * noisy


def test_an_export_that_answers_differently_is_refused():
    module = Counting()
    with pytest.raises(InputError, match=r"export of Counting differs from PyTorch.*random numbers"):
        featherweight.compress(module, X, example_inputs={"x": X[:1].numpy(), "noisy": True})
    assert module.calls == 0


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (classifier(), X[:, :5], {}, r"does not run on float32\[2, 5\].*example_inputs"),
        (classifier(), X[:, :5], {"example_inputs": X}, r"does not run on float32\[12, 5\]"),
        (classifier(), ["a text"], {}, "takes tensors, but the data holds str"),
        (classifier(), iter(()), {}, "no rows"),
        (Tokens(), {"a": Y, "b": Y}, {}, "forward takes 'input_ids'.*the data has 'a', 'b'"),
        (classifier().state_dict(), X, {}, "state dict.*load the weights"),
        ("model.onnx", X, {"example_inputs": X}, "example_inputs is for a torch.nn.Module"),
        ("absent.pt2", X, {}, "found no file"),
    ],
)
def test_bad_input_is_refused(model, data, options, message):
    with pytest.raises(InputError, match=message):
        featherweight.compress(model, data, **options)


@pytest.fixture(scope="module")
def pt2(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "model.pt2"
    shapes = ({0: torch.export.Dim("rows")},)
    torch.export.save(torch.export.export(classifier().eval(), (X,), dynamic_shapes=shapes), path)
    return path


def test_the_command_compresses_a_pt2_file_and_keeps_its_free_axis(pt2, tmp_path):
    before = pt2.read_bytes()
    np.savez(tmp_path / "rows.npz", x=torch.randn(64, 64))
    arguments = [
        "compress",
        pt2,
        "--data",
        tmp_path / "rows.npz",
        "--goal",
        "size",
        "--out",
        tmp_path / "out",
        "--json",
    ]
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.stderr
    report = json.loads(outcome.stdout)
    assert report["result"]["bytes"] < report["original"]["bytes"] / 2
    (found,) = ort.InferenceSession(tmp_path / "out" / "model.onnx").run(None, {"input": X[:5].numpy()})
    np.testing.assert_allclose(found, classifier().eval()(X[:5]).detach(), atol=0.1)
    assert pt2.read_bytes() == before


def test_a_program_in_training_mode_is_refused():
    with pytest.raises(InputError, match=r"training mode.*dropout.*model\.eval\(\)"):
        featherweight.compress(torch.export.export(classifier(), (X,)), X)


def test_files_that_hold_no_whole_program_are_refused(pt2, tmp_path):
    whole, weights = pt2.read_bytes(), classifier()[0].weight.detach().numpy().tobytes()[:64]
    (tmp_path / "cut.pt2").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "changed.pt2").write_bytes(whole.replace(weights, bytes(64)))
    for name in ("weights.pt2", "weights.pth"):
        torch.save(classifier().state_dict(), tmp_path / name)
    messages = {
        "cut.pt2": "is damaged",
        "changed.pt2": "is damaged.*Bad CRC",
        "weights.pt2": "holds no exported program",
        "weights.pth": r"checkpoint.*torch\.export\.save",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            featherweight.compress(tmp_path / name, X)


def test_without_torch_the_pipeline_loads_and_a_pt2_file_names_the_extra(pt2):
    script = "import sys; sys.modules['torch'] = None; import featherweight; featherweight.compress(sys.argv[1], [])"
    run = subprocess.run([sys.executable, "-c", script, pt2], capture_output=True, text=True)
    assert f"{pt2} needs torch. Add the extra featherweight[torch] with: " in run.stderr.splitlines()[-1]


class FourRows(nn.Linear):
    def forward(self, x):
        return super().forward(x).view(4, -1, 64)[:, 0]


def test_a_model_that_takes_one_batch_size_keeps_it():
    result = featherweight.compress(FourRows(64, 64), list(X.split(4)), goal="size")
    assert shapes(result) == {"x": [4, 64], "output": [4, 64]}
