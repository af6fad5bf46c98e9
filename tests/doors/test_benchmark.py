import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from itertools import repeat

import numpy as np
import psutil
import pytest
import torch

from featherweight import FeatherweightError, InputError, Model, PostTrainingQuantConfig, benchmark, quantization
from featherweight.benchmark import settings, workload
from featherweight.benchmark.results import printed_figures
from featherweight.config import BenchmarkConfig
from featherweight.quantization.log import Log
from featherweight.utils.utility import GLOBAL_STATE, MODE
from tests.doors import builders

CPUS = psutil.Process().cpu_affinity()
INSTANCES = min(len(CPUS), 2)
ROWS = builders.normal(44, builders.WIDTH)


def several(**settings):
    return BenchmarkConfig(num_of_instance=INSTANCES, cores_per_instance=1, **settings)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_onnx_instances_are_timed_logged_and_added_up(caplog):
    conf = several(warmup=2, model_name="tiny", inter_num_of_threads=2, diagnosis=True)
    result = benchmark.fit(Model(builders.mlp(batch=3)), conf, builders.Loader(ROWS))
    assert len({cpu for instance in result.instances for cpu in instance.cpus}) == INSTANCES
    for instance in result.instances:
        assert (instance.batch_size, len(instance.batch_ms)) == (8, 4)
        assert instance.latency_ms == pytest.approx(sum(instance.batch_ms) / 28)  # the last batch is short
        assert instance.throughput == pytest.approx(1000 / instance.latency_ms)
    assert result.throughput == pytest.approx(sum(instance.throughput for instance in result.instances))
    assert result.latency_ms == pytest.approx(np.mean([instance.latency_ms for instance in result.instances]))
    last = result.instances[-1]
    assert printed_figures(caplog.text) == pytest.approx(
        {"latency_ms": last.latency_ms, "throughput": last.throughput}, 0.01
    )
    assert all(words in caplog.text for words in ("Batch size = 8", "Summary: tiny", "diagnosis has no effect"))


def test_a_quantized_module_is_run_on_its_threads_in_eval_mode(capsys):
    class Telling(torch.nn.Linear):
        def forward(self, x):
            threads = torch.get_num_threads(), torch.get_num_interop_threads()
            print(len(x), self.training, torch.is_grad_enabled(), *threads)
            return super().forward(x)

    model = quantization.fit(Telling(builders.WIDTH, 16), PostTrainingQuantConfig(approach="dynamic")).train()
    capsys.readouterr()
    conf = BenchmarkConfig(warmup=1, iteration=3, intra_num_of_threads=2, inter_num_of_threads=3)
    (instance,) = benchmark.fit(model, conf, ((ROWS[:5], 0) for _ in repeat(None))).instances
    assert capsys.readouterr().out == "5 False False 2 3\n" * 3
    assert len(instance.batch_ms) == 2 and model.training and instance.cpus and set(instance.cpus) <= set(CPUS)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_torchscript_module_is_copied_too(caplog):
    traced = torch.jit.trace(torch.nn.Linear(builders.WIDTH, 2), torch.from_numpy(ROWS))
    (instance,) = benchmark.fit(traced, BenchmarkConfig(warmup=0), builders.Loader(ROWS)).instances
    assert len(instance.batch_ms) == 6 and "cannot be copied" not in caplog.text


def test_a_function_runs_in_bound_processes_and_its_printed_figures_count(capsys):
    def measure(model):
        print("Latency: 2.5 ms\nThroughput: 400 images/sec", end="")
        print("é", file=sys.stderr)
        tasks = {cpu for thread in psutil.Process().threads() for cpu in os.sched_getaffinity(thread.id)}
        return os.getpid(), tasks, os.environ["OMP_NUM_THREADS"], model.graph.name, sys.argv

    result = benchmark.fit(builders.mlp(), several(), b_func=measure)
    for instance in result.instances:
        pid, *seen = instance.returned
        assert seen == [set(instance.cpus), "1", "tiny", sys.argv] and has_ended(pid)
    assert (result.latency_ms, result.throughput) == (2.5, 400 * INSTANCES)
    printed = capsys.readouterr()
    assert (printed.out.count("Latency: 2.5 ms\n"), printed.err.count("é\n")) == (INSTANCES, INSTANCES)
    assert psutil.Process().cpu_affinity() == CPUS


def test_an_error_is_raised_and_ends_the_other_instances_with_their_children(tmp_path):
    def fail_once(model):
        child = subprocess.Popen(["sleep", "100"])
        for pid in (os.getpid(), child.pid):
            (tmp_path / str(pid)).touch()
        while len(list(tmp_path.glob("[0-9]*"))) < 2 * INSTANCES:
            time.sleep(0.01)
        try:
            (tmp_path / "first").mkdir()
        except FileExistsError:
            child.wait()
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as caught:
        benchmark.fit(builders.mlp(), several(), b_func=fail_once)
    assert "in fail_once" in str(caught.value.__cause__)
    wait_until(lambda: all(has_ended(int(file.name)) for file in tmp_path.glob("[0-9]*")))


def test_an_instance_that_dies_is_reported():
    with pytest.raises(FeatherweightError, match="signal 9"):
        benchmark.fit(builders.mlp(), BenchmarkConfig(), b_func=lambda _: os.kill(os.getpid(), signal.SIGKILL))


UNGUARDED = """
    import os, signal, time, onnx
    from neural_compressor import benchmark, config, set_workspace

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    print("started", flush=True)
    set_workspace("chosen")

    def wait(model):
        from neural_compressor.utils.utility import GLOBAL_STATE
        from neural_compressor.config import options
        print(os.getpid(), GLOBAL_STATE.STATE.name, options.workspace)
        time.sleep(100)

    benchmark.fit("model.onnx", config.BenchmarkConfig(), b_func=wait)
"""


@pytest.mark.parametrize(("script", "ending"), [("unguarded.py", signal.SIGINT), ("importer.py", signal.SIGKILL)])
def test_an_unguarded_script_runs_once_and_leaves_nothing_behind(tmp_path, script, ending):
    (tmp_path / "unguarded.py").write_text(textwrap.dedent(UNGUARDED))
    (tmp_path / "importer.py").write_text("import unguarded")
    Model(builders.mlp()).save(tmp_path / "model.onnx")
    command, environment = (
        [sys.executable, "-m", "featherweight", "run", script],
        {**os.environ, "TMPDIR": str(tmp_path)},
    )
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
        first, (pid, *seen) = process.stdout.readline(), process.stdout.readline().split()
        process.send_signal(ending)
    assert (first, seen, process.returncode) == ("started\n", ["BENCHMARK", "chosen"], -ending)
    assert int(pid) != process.pid
    wait_until(lambda: has_ended(int(pid)))
    assert not list(tmp_path.glob("featherweight-*"))


def test_what_cannot_be_copied_runs_here_if_there_is_one_instance(caplog):
    lock, threads = threading.Lock(), torch.get_num_threads()

    def measure(model):
        with lock:
            print("Latency: 3 ms")
            return os.getpid(), psutil.Process().cpu_affinity(), torch.get_num_threads(), GLOBAL_STATE.STATE

    conf = BenchmarkConfig(cores_per_instance=1, intra_num_of_threads=threads + 1)
    (instance,) = benchmark.fit(torch.nn.Linear(2, 2), conf, b_func=measure).instances
    assert instance.returned == (os.getpid(), instance.cpus, threads + 1, MODE.BENCHMARK)
    assert instance.latency_ms == 3
    assert (psutil.Process().cpu_affinity(), torch.get_num_threads()) == (CPUS, threads)
    assert "cannot be copied" in caplog.text and GLOBAL_STATE.STATE is MODE.QUANTIZATION
    if INSTANCES > 1:
        with pytest.raises(InputError, match=r"lock.*inside b_func"):
            benchmark.fit(builders.mlp(), several(), b_func=measure)


@pytest.mark.parametrize(
    ("loader", "size", "conf", "run", "timed"),
    [
        (range(4), 1, {"warmup": 1}, [0, 1, 2, 3], 3),
        (range(4), 1, {"warmup": 0, "iteration": 2}, [0, 1], 2),
        (range(2), 1, {"warmup": 3, "iteration": 100}, [0, 1, 0, 1, 0], 2),
        (range(5), 2 * 10**8, {"warmup": 1}, [0, 1, 0, 1, 0], 4),
        (repeat(7), 10**9, {"warmup": 0, "iteration": 3}, [7, 7, 7], 3),
        (repeat(7), 1, {"warmup": 0}, [7] * 10_000, 10_000),
    ],
)
def test_which_batches_are_run_and_timed(loader, size, conf, run, timed):
    batches, seen = (workload.Batch(x, 1, size) for x in loader), []
    work = workload.read_workload(batches, loader, BenchmarkConfig(**conf), Log())
    assert len(work.measure(lambda x: lambda: seen.append(x), lambda: None)) == timed
    assert seen == run


@pytest.mark.parametrize(
    ("instances", "each", "cpus"),
    [(1, None, [[0, 2, 4]]), (3, None, [[0], [2], [4]]), (None, 1, [[0], [2], [4]]), (2, 2, [[0, 2], [4, 1]])],
)
def test_instances_get_physical_cores_first(monkeypatch, caplog, instances, each, cpus):
    monkeypatch.setattr(settings, "usable_cpus", lambda: [0, 2, 4, 1, 3, 5])
    monkeypatch.setattr(settings, "physical_cores", lambda _: 3)
    assert settings.choose_cpus(BenchmarkConfig(num_of_instance=instances, cores_per_instance=each), Log()) == cpus
    assert ("share one" in caplog.text) == (each == 2)


@pytest.mark.parametrize(
    ("conf", "arguments", "words"),
    [
        (BenchmarkConfig(), {}, "nothing to time"),
        (BenchmarkConfig(), {"b_func": 3}, "b_func"),
        (BenchmarkConfig(), {"b_dataloader": []}, "found none"),
        (BenchmarkConfig(), {"b_dataloader": [(ROWS[:, :5], 0)]}, "item 0 of b_dataloader"),
        (PostTrainingQuantConfig(), {"b_func": print}, "BenchmarkConfig"),
        (BenchmarkConfig(backend="ipex"), {"b_func": print}, "'ipex' is not supported"),
        (BenchmarkConfig(device="gpu"), {"b_func": print}, "'gpu' is not supported"),
        (BenchmarkConfig(cores_per_instance=len(CPUS) + 1), {"b_func": print}, f"may use {len(CPUS)} CPUs"),
    ],
)
def test_bad_arguments(conf, arguments, words):
    with pytest.raises(InputError, match=words):
        benchmark.fit(builders.mlp(), conf, **arguments)


@pytest.mark.parametrize(
    ("printed", "milliseconds"),
    [
        ("1,234.5 ms", 1234.5),
        (".5 ms", 0.5),
        ("0.002 secs", 2),
        ("850 \u03bcs", 0.85),
        ("850 \xb5s", 0.85),
        ("900 ns", 9e-4),
    ],
)
def test_printed_figures_may_have_thousands_and_other_units(printed, milliseconds):
    found = printed_figures(f"Latency: {printed}, Throughput: 12,345.6 images/sec")
    assert found == pytest.approx({"latency_ms": milliseconds, "throughput": 12345.6})
