import socket
import socketserver
import sys
import threading

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import featherweight
from featherweight import InputError
from featherweight.cli import app
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from tests import graphs
from tests.faults.searches import Watcher

distributed = pytest.importorskip("distributed")

from featherweight.engine.backends.dask import connection, roster  # noqa: E402


def refusal(**options):
    case, progress = graphs.mlp(rows=8), Watcher()
    with pytest.raises(InputError) as error:
        featherweight.compress(case.proto, case.rows, progress=progress, **options)
    assert "Reading the model" not in progress.tasks
    return str(error.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workers": 0}, "1 or more for --workers"),
        ({"workers": 2, "scheduler": "127.0.0.1:1"}, "found both"),
        ({"scheduler": 8786}, "such as tcp://"),
        ({"scheduler": "127.0.0.1"}, "such as tcp://"),
        ({"scheduler": "http://127.0.0.1:1"}, "such as tcp://"),
    ],
)
def test_bad_options(options, words):
    assert words in refusal(**options)


def test_a_client_that_fails_is_not_left_to_the_garbage_collector():
    before = set(threading.enumerate())
    with pytest.raises(InputError) as error:  # its traceback keeps the client alive
        connection._connect("127.0.0.1")
    assert error.traceback and not [x for x in threading.enumerate() if x not in before and x.name == "IO loop"]


def test_without_dask_the_command_that_adds_it_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "--workers needs distributed" in (message := refusal(workers=2)) and "pip install" in message


def test_an_unreachable_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.5)
    case = graphs.mlp(rows=8)
    np.savez(tmp_path / "rows.npz", **case.rows)
    with socket.socket() as closed:  # it holds the port, and does not listen
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        arguments = case.save(tmp_path), "--data", tmp_path / "rows.npz", "--out", tmp_path / "out"
        outcome = CliRunner().invoke(app, ["compress", *map(str, arguments), "--scheduler", address])
    assert outcome.exit_code == 2 and f"No Dask scheduler answers at {address}" in outcome.stderr


@pytest.mark.parametrize("greeting", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"SSH-2.0-OpenSSH_9.2\r\n", b"\xff" * 64])
def test_another_kind_of_server_is_no_scheduler(greeting, monkeypatch):
    class Greeter(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1)
            self.request.sendall(greeting)

    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.5)
    with socketserver.TCPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            address = f"tcp://127.0.0.1:{server.server_address[1]}"
            assert f"at {address}" in refusal(scheduler=address).replace("found '", "at ")
        finally:
            server.shutdown()


def test_a_scheduler_without_workers(monkeypatch):
    monkeypatch.setattr(roster, "APPEAR_SECONDS", 0.3)
    with connection._local_cluster(1) as address, distributed.Client(address, set_as_default=False) as client:
        client.retire_workers(list(client.nthreads()), close_workers=True)
        assert f"has no workers. Start some with: dask worker {address}" in refusal(scheduler=address)


def test_each_unfit_worker_is_named_with_its_reason(rig, monkeypatch):
    first, second = rig.addresses.values()

    def change(address, code):
        rig.client.run(exec, f"import sys, featherweight._version as own; {code}", {}, workers=[address])

    undo = "_, own.__version__, sys.hexversion, modules = sys.kept; sys.modules.update(modules)"
    for address in (first, second):
        change(address, "sys.kept = own, own.__version__, sys.hexversion, dict(sys.modules)")
    try:
        change(first, "own.__version__, sys.hexversion = '0.0.1', 0x030A0000")
        change(second, "sys.modules['featherweight._version'] = sys.modules['featherweight'] = None")
        message = refusal(scheduler=rig.address)
    finally:
        rig.client.run(exec, f"import sys; own = sys.kept[0]; {undo}", {})
    assert f"{first} has Python 3.10 (here 3.{sys.version_info.minor}) and featherweight 0.0.1 (here " in message
    assert f"{second} cannot import featherweight" in message

    theirs = onnxruntime.__version__
    monkeypatch.setattr(onnxruntime, "__version__", "9.9")
    assert refusal(scheduler=rig.address).count(f"has onnxruntime {theirs} (here 9.9)") == 2
    assert not rig.leftovers()


def test_an_unfit_worker_is_left_out_if_another_will_do(rig):
    unfit, fit = rig.addresses.values()
    rig.client.run(exec, "import sys; sys.hexversion += 1 << 16", {}, workers=[unfit])
    try:
        with connection.open_cluster(rig.address, OnnxRuntime(), progress := Watcher()) as cluster:
            assert list(cluster.roster.members) == [fit]
    finally:
        rig.client.run(exec, "import sys; sys.hexversion -= 1 << 16", {}, workers=[unfit])
    assert progress.notes == cluster.notes[1:] and f"{unfit} was left out: it has Python" in progress.notes[0]


def test_a_language_model_is_refused(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(architectures=["LlamaForCausalLM"], num_hidden_layers=1)
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="--workers does not apply to a language model"):
        featherweight.compress(tmp_path, "text.txt", workers=2)
