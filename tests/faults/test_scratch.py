"""Locks and scratch folders, across real processes."""

import os
import subprocess
import sys

import pytest

from featherweight.engine.core.locks import Busy, Lock

HOLDER = """
import sys
from featherweight.engine.core.files import Scratch
scratch = Scratch()
(scratch.path / "weights").write_text("large")
print(scratch.path, flush=True)
sys.stdin.read()
"""


def test_a_lock_has_one_holder_and_leaves_no_file(tmp_path):
    lock = Lock(tmp_path / "lock")
    with pytest.raises(Busy):
        Lock(tmp_path / "lock")
    lock.release()
    Lock(tmp_path / "lock").release()
    assert not list(tmp_path.iterdir())


def test_only_the_scratch_folders_of_dead_processes_are_swept(tmp_path):
    def start():
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", HOLDER], env=environment, text=True, **pipes)
        return process, tmp_path / process.stdout.readline().strip() / "weights"

    (bystander := tmp_path / "featherweight-out").mkdir()
    (killed, lost), (alive, used) = start(), start()
    killed.kill()
    killed.communicate()
    assert lost.exists()
    start()[0].communicate()
    assert (lost.exists(), used.exists()) == (False, True)
    alive.communicate()
    assert list(tmp_path.iterdir()) == [bystander]
