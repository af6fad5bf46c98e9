"""A history and a q_config at version 1. These files were written by `write`, and are never rewritten."""

import json
from pathlib import Path

import numpy as np

import featherweight
from featherweight import PostTrainingQuantConfig, quantization
from featherweight.adaptor.mxnet import MxNetAdaptor
from featherweight.utils.utility import recover
from tests.frameworks.mxnet.networks import S, answers, conv, dense, integer_layers, mx, normed, relu, sqnr, triple

FOLDER = Path(__file__).with_name("version_1")
ROWS = np.cos(np.arange(768) ** 1.5).reshape(4, 3, 8, 8).astype(np.float32)


def network():
    def shape(x):
        x = relu(normed(x, "stem", width=4))
        x = relu(conv(x, "main", 4, (1, 1)) + x)
        return dense(S.Pooling(x, kernel=(4, 4), stride=(4, 4), pool_type="max"), "head", 3)

    symbol, args, auxs = triple(shape)
    for name, value in (args | auxs).items():
        steps = np.arange(value.size).reshape(value.shape) * 37 % 11
        value[:] = (steps - 5) / 8 if name.endswith("weight") else (steps + 4) / 16
    return symbol, args, auxs


def write(folder):
    featherweight.set_workspace(folder)
    loader = [(mx.nd.array(ROWS), None)]
    results = {
        "history": quantization.fit(network(), PostTrainingQuantConfig(), loader, eval_func=lambda model: 1),
        "q_config": MxNetAdaptor({}).quantize({}, network(), loader),
    }
    (folder / "q_config.json").write_text(json.dumps(results["q_config"].q_config))
    outputs = {name: answers(result.model, ROWS)[0].tolist() for name, result in results.items()}
    (folder / "expected.json").write_text(json.dumps(outputs))


def check(result, name):
    """oneDNN rounds otherwise without VNNI, so the release's answers are kept for both kinds of CPU."""
    expected = [np.array(json.loads(path.read_text())[name]) for path in FOLDER.glob("expected*.json")]
    assert integer_layers(result.model) == ["stem", "main", "head"]
    assert max(sqnr([x], answers(result.model, ROWS)) for x in expected) > 50


def test_a_q_config_gives_its_answers():
    q_config = json.loads((FOLDER / "q_config.json").read_text())
    check(MxNetAdaptor({}).recover_tuned_model(network(), q_config), "q_config")


def test_a_trial_of_the_history_gives_its_answers():
    check(recover(network(), FOLDER, 0), "history")
