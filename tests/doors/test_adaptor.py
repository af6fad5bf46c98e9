"""What needs no framework. The MXNet adaptor is tested in tests/frameworks/mxnet."""

import subprocess
import sys

import pytest

from featherweight import InputError
from featherweight.adaptor import FRAMEWORKS, Adaptor, QueryBackendCapability, adaptor_registry


class Halving(Adaptor):
    def quantize(self, tune_cfg, model, dataloader, q_func=None):
        return model / 2

    def evaluate(self, model, dataloader, postprocess=None, metrics=None):
        return model

    def query_fw_capability(self, model):
        return {"optypewise": {}, "opwise": {}}


def test_a_third_party_adds_a_framework(monkeypatch):
    monkeypatch.setattr(FRAMEWORKS, "registered", {})
    kind = adaptor_registry(type("ToyAdaptor", (Halving,), {}))
    assert (FRAMEWORKS["toy"], list(FRAMEWORKS)) == (kind, ["mxnet", "toy"])
    assert FRAMEWORKS["toy"]({"device": "cpu"}).quantize({}, 8, None) == 4
    with pytest.raises(NotImplementedError, match="ToyAdaptor has no set_tensor"):
        kind().set_tensor(8, {})
    for name, message in (("TOYAdaptor", "already"), ("MxnetAdaptor", "already"), ("Toy", "named like")):
        with pytest.raises(InputError, match=message):
            adaptor_registry(type(name, (Halving,), {}))
    with pytest.raises(KeyError, match="only for mxnet, toy"):
        FRAMEWORKS["jax"]


def test_the_base_classes_are_abstract():
    assert len(Adaptor.__abstractmethods__) == 3
    assert len(QueryBackendCapability.__abstractmethods__) == 6


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ("raise ModuleNotFoundError(name='mxnet')", "MXNet is not installed"),
        ("import numpy; numpy.no_such_name", "MXNet cannot be imported beside NumPy"),
    ],
)
def test_without_mxnet_the_command_says_what_to_install(tmp_path, module, cause):
    (tmp_path / "mxnet.py").write_text(module)  # which is found before any that is installed
    command = [sys.executable, "-m", "featherweight", "compress", "net-symbol.json", "--data", "rows.npz"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    message = " ".join(finished.stderr.split())
    assert (finished.returncode, cause in message, "pip install mxnet==1.9.1" in message) == (2, True, True)
