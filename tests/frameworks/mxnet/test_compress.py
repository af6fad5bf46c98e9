import json

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import featherweight
from featherweight import InputError, Model
from featherweight.cli import app
from featherweight.engine.backends.mxnet import export
from featherweight.engine.core.progress import Progress
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.pipeline.mxnet_source import MXNetSource
from tests.frameworks.mxnet import networks
from tests.frameworks.mxnet.networks import Residual, answers, exact, filled, images, integer_layers, mx, sqnr, triple

ROWS = images(0, 48)


def in_onnx(path, rows):
    return onnxruntime.InferenceSession(path).run(None, {"data": rows})


def converted(model, folder, rows=ROWS):
    source = MXNetSource(model, [(rows, None)])
    return source.converted(
        open_dataset(source.data, source.signature, scratch=folder), folder, Progress()
    ).artifact.path


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def files(tmp_path):
    """As Gluon saves a model at two epochs. The last is the one that is meant."""
    block = filled(Residual())
    block.hybridize()
    np.savez(tmp_path / "rows.npz", images=ROWS)
    answers(block, ROWS)
    block.export(str(tmp_path / "net"), epoch=3)
    block.head.bias.set_data(mx.nd.arange(10))
    block.export(str(tmp_path / "net"), epoch=12)
    return block, tmp_path / "net-symbol.json", tmp_path / "rows.npz"


def test_the_command_writes_a_checkpoint_and_both_onnx_models(files, tmp_path):
    (block, symbol, rows), out = files, tmp_path / "out"
    finished = run("compress", symbol, "--data", rows, "--goal", "size", "--keep-float", "conv0", "--out", out)
    assert finished.exit_code == 0, finished.output
    expected, checkpoint = answers(block, ROWS[:5]), mx.model.load_checkpoint(str(out / "mxnet" / "model"), 0)
    assert sorted(integer_layers(checkpoint)) == ["net_conv1_fwd", "net_conv2_fwd", "net_dense0_fwd"]
    assert 20 < sqnr(expected, answers(checkpoint, ROWS[:5])) < 60
    assert 20 < sqnr(expected, in_onnx(out / "model.onnx", ROWS[:5])) < 60
    assert sqnr(expected, in_onnx(out / "float.onnx", ROWS[:5])) > 100
    assert "model-symbol.json" in json.loads((out / "report.json").read_text())["notes"][-1]
    assert json.loads((out / "mxnet" / "report.json").read_text())["result"]["integer_kernels"] == 3
    compared = run("compare", symbol, out / "model.onnx", "--data", rows, "--min-score", 20)
    assert compared.exit_code == 0, compared.output


def test_a_live_model_and_its_iterator(tmp_path):
    model = triple(networks.input_as_addend)
    featherweight.compress(Model(model), mx.io.NDArrayIter(ROWS, batch_size=7)).save(tmp_path)
    assert integer_layers(Model(tmp_path / "mxnet" / "model-0000.params").model) == ["main", "tail"]
    assert sqnr(exact(model, ROWS), in_onnx(tmp_path / "model.onnx", ROWS)) > 20


@pytest.mark.parametrize("shape", [networks.pre_activation, networks.perceptron, networks.tied, networks.branches])
def test_the_conversion_keeps_outputs_and_leaves_the_batch_free(shape, tmp_path):
    model = triple(shape)
    path = converted(model, tmp_path)
    onnx.checker.check_model(path, full_check=True)
    assert sqnr(exact(model, ROWS[:7]), in_onnx(path, ROWS[:7])) > 90
    assert [f"{output.name}_output" for output in onnx.load(path).graph.output] == model[0].list_outputs()


def test_a_recurrent_text_model_is_converted(tmp_path):
    block, tokens = mx.gluon.nn.HybridSequential(), np.random.default_rng(0).integers(0, 50, (6, 7))
    block.add(mx.gluon.nn.Embedding(50, 8), mx.gluon.rnn.LSTM(8, layout="NTC", input_size=8), mx.gluon.nn.LayerNorm())
    path = converted(filled(block, tokens), tmp_path, tokens)
    assert sqnr(answers(block, tokens[:4]), in_onnx(path, tokens[:4].astype(np.float32))) > 90


def test_a_conversion_that_differs_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_with_fixed_gammas", lambda network: network)
    with pytest.raises(export.ConversionFailure, match="other outputs than MXNet"):
        converted(triple(networks.pre_activation), tmp_path)


def test_a_model_that_cannot_be_converted_still_gets_its_checkpoint(files, tmp_path):
    Model(triple(lambda x: mx.sym.cbrt(mx.sym.exp(networks.conv(x, "stem"))))).save(tmp_path / "odd")
    finished = run("compress", tmp_path / "odd-symbol.json", "--data", files[2], "--out", tmp_path / "out")
    assert finished.exit_code == 1
    assert "cbrt" in finished.output
    assert integer_layers(Model(tmp_path / "out" / "mxnet" / "model-symbol.json").model) == ["stem"]
    assert not (tmp_path / "out" / "model.onnx").exists()


def test_inspect_needs_rows(files):
    finished = run("inspect", files[1])
    assert (finished.exit_code, "--data" in finished.output) == (2, True)
    layers = json.loads(run("inspect", files[1], "--data", files[2], "--json").stdout)["layers"]
    assert len(layers) == 4


def test_the_input_is_never_overwritten(files, tmp_path):
    Model(files[0]).save(tmp_path / "mxnet" / "model")
    with pytest.raises(InputError, match="would overwrite the input"):
        featherweight.compress(tmp_path / "mxnet" / "model-symbol.json", files[2], out=tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_symbol_that_windows_saved_and_a_chosen_epoch(files, encoding):
    block, symbol, _ = files
    symbol.write_text(symbol.read_text(), encoding=encoding, newline="\r\n")
    assert sqnr(answers(block, ROWS), answers(Model(symbol).model, ROWS)) > 100
    assert (
        sqnr(answers(filled(Residual()), ROWS), answers(Model(symbol.with_name("net-0003.params")).model, ROWS)) > 100
    )


def resaved(change):
    def spoil(block, symbol, params):
        mx.nd.save(str(params), change(mx.nd.load(str(params))))

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda block, symbol, params: block.save_parameters(str(params)),
            "lack 'net_conv0_weight'.*have 'stem.weight'",
        ),
        (resaved(lambda saved: {k: v for k, v in saved.items() if "var" not in k}), "lack 'net_batchnorm0_running_var"),
        (resaved(lambda saved: saved | {"arg:net_dense0_weight": mx.nd.ones((9, 256))}), r"shape \(9, 256\)"),
        (resaved(lambda saved: saved | {"arg:net_batchnorm0_beta": mx.nd.ones(3)}), "parameters do not match"),
        (lambda block, symbol, params: params.write_bytes(params.read_bytes()[:500]), "cut short"),
        (lambda block, symbol, params: [file.unlink() for file in params.parent.glob("*.params")], "holds no weights"),
        (lambda block, symbol, params: symbol.write_text(symbol.read_text()[:99]), "not valid JSON"),
        (lambda block, symbol, params: symbol.write_text("{}"), "other JSON"),
        (lambda block, symbol, params: symbol.write_text(symbol.read_text().replace("Pooling", "Pool")), "Pool"),
    ],
)
def test_a_bad_checkpoint(files, spoil, message):
    block, symbol, rows = files
    spoil(block, symbol, symbol.with_name("net-0012.params"))
    with pytest.raises(InputError, match=message):
        featherweight.compress(symbol, rows)


def test_both_searches_are_resumed(files, tmp_path):
    (_, symbol, rows), out = files, tmp_path / "out"
    arguments = "compress", symbol, "--data", rows, "--goal", "size", "--out", out, "--resume"
    assert run(*arguments).exit_code == 0
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    again = run(*arguments)
    assert again.exit_code == 0 and again.output.count("nothing to resume") == 2, again.output
    assert {file: file.read_bytes() for file in out.rglob("*") if file.is_file()} == before
