"""Runtimes that crash, metrics that fail, and signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest

from benchmarks.kills import Rig, kill_and_resume
from featherweight import InputError, PostTrainingQuantConfig
from featherweight.config import TuningCriterion
from featherweight.engine.backends.isolation.runtime import Worker, with_sessions
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import RuntimeCrash, RuntimeFailure
from featherweight.engine.tuning.probing import Prober
from featherweight.quantization import fit
from tests import graphs
from tests.doors import builders
from tests.faults.searches import compress

# In every process of the run: a real fault in native code, some way into the rows of a model that has the operator.
FAULTY_KERNEL = """
import ctypes, os, onnxruntime as ort
def run(self, *arguments, run=ort.InferenceSession.run):
    self.calls = getattr(self, "calls", 0) + 1
    if self.calls > {after} and self.is_faulty:
        {fault}
    return run(self, *arguments)
def load(self, path, *arguments, load=ort.InferenceSession.__init__, **options):
    self.is_faulty = b"{operator}" in open(path, "rb").read()
    load(self, path, *arguments, **options)
ort.InferenceSession.run, ort.InferenceSession.__init__ = run, load
"""
# With no guard on __main__.
SCRIPT = """
import featherweight
print("started")
featherweight.compress("model.onnx", "rows.npz", goal="size", out="out")
"""


def started(folder, *arguments, site=""):
    (case := graphs.mlp()).save(folder)
    np.savez(folder / "rows.npz", **case.rows)
    (folder / "sitecustomize.py").write_text(site)
    (folder / "script.py").write_text(SCRIPT)
    arguments = arguments or ("-m", "featherweight", "compress", "model.onnx", "--data", "rows.npz", "--goal", "size")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *filter(None, sys.path)])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, text=True, **pipes)


def test_a_segfault_on_a_candidate_fails_that_trial_alone(tmp_path):
    site = FAULTY_KERNEL.format(after=20, operator="DynamicQuantizeLinear", fault="ctypes.string_at(0)")
    printed, errors = (process := started(tmp_path, "script.py", site=site)).communicate()
    assert (process.returncode, printed) == (0, "started\n"), errors
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["trials"][0]["outcome"] == "failed" and "crashed" in report["trials"][0]["error"]
    assert report["compressed"] and graphs.mlp().sqnr_of(tmp_path / "out/model.onnx") > 20
    assert b"DynamicQuantizeLinear" not in (tmp_path / "out/model.onnx").read_bytes()


def test_an_abort_on_the_original_is_bad_input(tmp_path):
    process = started(tmp_path, site=FAULTY_KERNEL.format(after=0, operator="Tanh", fault="os.abort()"))
    errors = process.communicate()[1]
    assert process.returncode == 2 and "crashed" in errors and "Traceback" not in errors


def test_the_child_gives_the_same_outputs_and_is_replaced_when_it_dies(tmp_path):
    case = graphs.mlp()
    path, batch = case.save(tmp_path), case.batches(4)[0]
    with closing(Worker()) as worker:
        runtime = worker.isolate(OnnxRuntime())
        session = runtime.open(path)
        with pytest.raises(RuntimeFailure, match="cannot run"):
            session.run({"x": np.zeros((1, 3), np.float32)})
        assert (first := with_sessions(runtime, [path], 1, lambda sessions: os.getpid())) != os.getpid()
        with pytest.raises(RuntimeCrash, match="exit code 3"):
            with_sessions(runtime, [path], 1, lambda sessions: os._exit(3))
        with pytest.raises(RuntimeCrash):
            session.run(batch)
        assert not psutil.pid_exists(first)
        np.testing.assert_array_equal(runtime.open(path).run(batch)["y"], graphs.run(path, [batch])[0]["y"])


def test_a_session_is_freed_in_the_child_when_it_is_dropped(tmp_path):
    def held(sessions):
        from featherweight.engine.backends.isolation import child

        return len(child._sessions)

    with closing(Worker()) as worker:
        runtime = worker.isolate(OnnxRuntime())
        session = runtime.open(graphs.mlp().save(tmp_path))
        before = with_sessions(runtime, [], 1, held)
        del session
        assert with_sessions(runtime, [], 1, held) < before


@pytest.mark.skipif(not shutil.which("cc") or sys.platform == "win32", reason="It needs a C compiler.")
def test_the_child_loads_the_libraries_of_custom_operators(tmp_path):
    log, library = tmp_path / "processes", tmp_path / "operators.so"
    source = f"""#include <stdio.h>\n#include <unistd.h>
        void* RegisterCustomOps(void* options, void* api) {{
            FILE* log = fopen("{log}", "a"); fprintf(log, "%d ", getpid()); fclose(log); puts("loaded"); return 0; }}"""
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=source, text=True, check=True)
    assert compress(graphs.mlp(), tmp_path / "out", ops_library=library).report.compressed
    assert set(log.read_text().split()) > {str(os.getpid())}


def test_a_program_that_cannot_start_a_child_runs_the_runtime_itself(monkeypatch):
    monkeypatch.setattr("featherweight.engine.backends.isolation.runtime._idle", [])
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert compress(graphs.mlp(), None, resume=False).report.compressed


def test_a_candidate_that_crashed_is_not_given_to_an_evaluator(monkeypatch):
    with closing(Worker()) as worker, pytest.raises(RuntimeCrash) as crash:
        with_sessions(worker.isolate(OnnxRuntime()), [], 1, lambda sessions: os.abort())

    def fidelity(self, artifact, fidelity=Prober.fidelity):
        if b"QuantizeLinear" in artifact.path.read_bytes():
            raise crash.value
        return fidelity(self, artifact)

    monkeypatch.setattr(Prober, "fidelity", fidelity)
    scored, conf = [], PostTrainingQuantConfig(quant_level=1, tuning_criterion=TuningCriterion("basic", max_trials=1))
    loader = builders.Loader(builders.normal(8, builders.WIDTH))
    assert fit(builders.mlp(), conf, loader, eval_func=lambda model: scored.append(model) or 1.0) is None
    assert len(scored) == 1


def raising():
    raise ZeroDivisionError("no rows")


@pytest.mark.parametrize("fault", [raising, lambda: float("nan"), lambda: sys.exit(1), lambda: None])
def test_a_metric_that_fails_is_bad_input_on_the_original_and_a_failed_trial_later(tmp_path, fault):
    case, faults = graphs.mlp(), [fault]

    def metric(outputs, labels):
        return (faults.pop() if faults else lambda: 30.0)()

    with pytest.raises(InputError, match="metric"):
        compress(case, tmp_path, metric=metric)
    faults += [fault, lambda: 30.0]
    report = compress(case, tmp_path, metric=metric).report
    assert report.trials[0].outcome == "failed" and "metric" in report.trials[0].error
    assert report.compressed


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch.")
def test_sigterm_to_the_whole_group_acts_like_ctrl_c(tmp_path):
    site = (
        "import os, signal, sys\n"
        "if '-c' not in sys.orig_argv:\n"
        "    from featherweight.engine.tuning.history import History\n"
        f"    History.add = lambda self, trial, add=History.add: (add(self, trial), os.killpg(0, {signal.SIGTERM:d}))\n"
    )
    errors = (process := started(tmp_path, site=site)).communicate()[1]
    assert process.returncode == 0, errors
    report = json.loads((tmp_path / "featherweight-out/report.json").read_text())
    assert report["compressed"] and report["stopped"] == "it was interrupted"


def test_kills_at_random_moments_resume_to_a_valid_model(tmp_path):
    kill_and_resume(rig := Rig(tmp_path), kills=3, seed=0)
    assert rig.moments["kills"] == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
def test_the_child_ends_with_a_killed_program_whose_fork_lives_on():
    program = (
        "import os, sys\n"
        "from featherweight.engine.backends.isolation.process import Process\n"
        "process = Process()\n"
        "if os.fork():\n"
        "    print(process.call(os.getpid), flush=True)\n"
        "sys.stdin.read()\n"
        "os._exit(0)\n"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        with suppress(psutil.NoSuchProcess):
            for _ in range(600):
                if child.status() == psutil.STATUS_ZOMBIE:  # in a container, nothing may reap it
                    return
                time.sleep(0.05)
            pytest.fail("The child outlived its parent.")


def test_a_child_whose_parent_has_gone_before_it_is_ready_prints_nothing():
    program = "from featherweight.engine.backends.isolation.child import serve; serve()"
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as replies:
        ended = subprocess.run([sys.executable, "-c", program], input=b"", stdout=replies, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (0, b"")
