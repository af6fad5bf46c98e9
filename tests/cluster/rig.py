"""A real `dask scheduler` with `dask worker` processes, on 127.0.0.1."""

import json
import os
import subprocess
import sys
import time

import distributed

USERS_DISK = "users-disk"
FAULTY = "a kernel of this model is faulty"
# In the workers and their children: the user's files are out of reach, and one kind of model is a segfault.
SITE = f"""
import ctypes, os, sys, onnxruntime as ort
def guard(event, arguments):
    if event == "open" and "{USERS_DISK}" in str(arguments[0]) and "IS_WORKER" in os.environ:
        raise FileNotFoundError(arguments[0])
def load(self, path, *arguments, load=ort.InferenceSession.__init__, **options):
    if b"{FAULTY}" in open(path, "rb").read():
        ctypes.string_at(0)
    load(self, path, *arguments, **options)
sys.addaudithook(guard)
ort.InferenceSession.__init__ = load
"""
# The scheduler gets by with Dask alone.
WITHOUT_FEATHERWEIGHT = "import sys; sys.modules['featherweight'] = None"


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return found


class Rig:
    def __init__(self, folder):
        self.folder, self.processes, self.workers = folder, [], {}
        file = folder / "scheduler.json"
        options = "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file
        self._start("scheduler", WITHOUT_FEATHERWEIGHT, *options)
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False)

    def fill(self, count=2):
        """Starts workers until there are so many."""
        self.workers = {name: x for name, x in self.workers.items() if x.poll() is None}
        while len(self.workers) < count:
            name = f"worker-{len(self.processes)}"
            options = "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0", "--name", name
            self.workers[name] = self._start("worker", SITE, self.address, *options)
        until(lambda: self.addresses.keys() == self.workers.keys())

    @property
    def addresses(self):
        return {x["name"]: address for address, x in self.client.scheduler_info()["workers"].items()}

    def leftovers(self):
        return [x for name in self.workers for x in (self.folder / name).glob("featherweight-*")]

    def close(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()

    def _start(self, role, site, *options):
        (home := self.folder / f"{role}-{len(self.processes)}").mkdir()
        (home / "sitecustomize.py").write_text(site)
        environment = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(home)) | {"IS_WORKER": "1"}
        environment["PYTHONPATH"] = os.pathsep.join([str(home), *filter(None, sys.path)])
        command = [sys.executable, "-m", "dask", role, *options, "--host", "127.0.0.1", "--no-dashboard"]
        with (home / "log.txt").open("w") as log:
            process = subprocess.Popen(command, cwd=home, env=os.environ | environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process
