"""Time, the machine, the logger and the options: what belongs to the whole process."""

import logging
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch

import featherweight
from featherweight.config import options
from featherweight.utils import logger, machine, utility
from featherweight.utils.utility import CpuInfo, dump_elapsed_time, show_memory_info, time_limit


@pytest.mark.parametrize("handler", [signal.default_int_handler, signal.SIG_IGN])
def test_a_time_limit_ends_a_wait(handler):
    before, finished = signal.signal(signal.SIGINT, handler), []
    try:
        with pytest.raises(KeyboardInterrupt), time_limit(0.05), time_limit(60):
            finished.append(threading.Event().wait(30))
        assert not finished and signal.getsignal(signal.SIGINT) == handler
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("seconds", [0, 3600, float("inf")])
def test_a_time_limit_that_is_not_reached_leaves_nothing_behind(seconds):
    threads = set(threading.enumerate())
    with time_limit(seconds):
        time.sleep(0.02)
    assert set(threading.enumerate()) <= threads
    with pytest.raises(AssertionError, match="seconds"), time_limit(-1):
        pass


def test_elapsed_time_is_logged(caplog):
    def add(a, b):
        return a + b

    assert dump_elapsed_time("100% of a pass")(add)(1, b=2) == dump_elapsed_time()(add)(1, 2) == 3
    assert [re.sub(r"[\d.]+ ms$", "", message) for message in caplog.messages] == [
        "100% of a pass elapsed time: ",
        f"{add.__qualname__} elapsed time: ",
    ]
    assert dump_elapsed_time()(add).__name__ == "add"
    with pytest.raises(AssertionError, match="brackets"):
        dump_elapsed_time(add)


def test_cpu_info(monkeypatch):
    info, capabilities = CpuInfo(), torch.cpu.get_capabilities()
    assert info is CpuInfo() and info.cores == psutil.cpu_count(logical=False) >= info.sockets >= 1
    assert info.vnni is any(on for name, on in capabilities.items() if "vnni" in name)
    if capabilities["architecture"] == "x86_64":
        assert info.bf16 is any(on for name, on in capabilities.items() if "bf16" in name)
    monkeypatch.setattr(info, "cores", 56)
    monkeypatch.setattr(info, "sockets", 2)
    assert CpuInfo().cores_per_socket == 28
    with pytest.raises(AssertionError, match="sockets"):
        info.sockets = 0


def test_cpus_are_ordered_by_socket_with_second_threads_last(tmp_path, monkeypatch):
    for cpu, (socket, core) in enumerate([(0, 0), (0, 0), (1, 0), (1, 0), (0, 1), (0, 1), (1, 1)]):
        (folder := tmp_path / f"cpu{cpu}" / "topology").mkdir(parents=True)
        (folder / "physical_package_id").write_text(f"{socket}\n")
        (folder / "core_id").write_text(f"{core}\n")
    monkeypatch.setattr(machine, "_CPUS", tmp_path)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [1, 2, 3, 4, 5, 6], raising=False)
    assert machine.usable_cpus() == [1, 4, 2, 6, 5, 3]


def test_memory_is_printed_in_megabytes(capsys):
    show_memory_info("Loaded")
    (megabytes,) = re.fullmatch(r"Loaded memory used: ([\d.]+) MB\n", capsys.readouterr().out).groups()
    assert float(megabytes) == pytest.approx(psutil.Process().memory_full_info().uss / 2**20, rel=0.5)


def test_the_logger_has_every_level(caplog):
    with caplog.at_level(logging.DEBUG, "featherweight"):
        for name in ("debug", "info", "warn", "warning", "error", "fatal"):
            getattr(logger, name)("%s", name)
        logger.log(25, {"b": "x" * 70, "a": "y" * 70})
    assert [record.levelno for record in caplog.records] == [10, 20, 30, 30, 40, 50, 25, 25]
    assert caplog.messages[5:] == ["fatal", f"{{'b': '{'x' * 70}',", f" 'a': '{'y' * 70}'}}"]
    assert {record.pathname for record in caplog.records} == {__file__}


LOGGING = """
import logging
from featherweight.utils import logger
logger.debug("fine"); logger.info("usual"); logging.getLogger("featherweight").info("trial"); logger.error("bad")
logging.basicConfig(format="[own] %(message)s")
logger.error("once")
"""


@pytest.mark.parametrize(
    ("level", "shown"),
    [("", "usual bad"), ("debug", "fine usual trial bad"), ("ERROR", "bad"), ("loud", "usual trial bad")],
)
def test_loglevel_says_what_shows(level, shown):
    environment = {**os.environ, "LOGLEVEL": level}
    printed = subprocess.run([sys.executable, "-c", LOGGING], env=environment, capture_output=True, text=True).stderr
    assert re.findall(r"\] (\w+)", printed) == [*shown.split(), "once"]
    assert ("LOGLEVEL=LOUD has no effect" in printed) == (level == "loud")


def test_the_setters_store_into_options(tmp_path):
    for name, value in {"random_seed": 7, "workspace": str(tmp_path), "resume_from": "x", "tensorboard": True}.items():
        setter = getattr(featherweight, f"set_{name}")
        assert setter is getattr(featherweight.utils, f"set_{name}") is getattr(utility, f"set_{name}")
        setter(value)
        assert getattr(options, name) == value
        with pytest.raises(AssertionError, match=name):
            setter(1.5)
    featherweight.set_resume_from(None)
    assert options.resume_from is None


def draws():
    return random.random(), np.random.rand(), torch.rand(1).item()  # noqa: NPY002


@pytest.mark.parametrize("seed", [0, 1978, 2**70])
def test_a_seed_repeats_every_generator(seed):
    featherweight.set_random_seed(seed)
    first = draws()
    options.reseed()
    assert draws() == first
    featherweight.set_random_seed(seed + 1)
    assert not set(draws()) & set(first)


def test_the_default_seed_leaves_the_generators_alone():
    options.reseed()
    first = draws()
    options.reseed()
    assert not set(draws()) & set(first)


def test_importing_the_utilities_loads_no_framework():
    script = "import sys, featherweight.utils.utility; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not {"onnx", "onnxruntime", "torch", "mxnet", "mindspore", "transformers"} & set(modules)
