"""Both callbacks on two real ranks, which share one start."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.trainers.runs import assert_same

for package in ("transformers", "accelerate", "lightning"):
    pytest.importorskip(package)

TRAINERS = ["with_transformers", "with_lightning"]


def test_ranks_end_alike_and_resume_exactly(tmp_path):
    address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    command = [*launch, "-m", "tests.trainers.two_ranks", tmp_path]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"} if os.name == "posix" else {}
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
    run = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, timeout=900)
    assert run.returncode == 0, run.stderr.decode()[-6000:]

    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert_same(first, second)
    for name in TRAINERS:
        assert_same(first[name]["whole"], first[name]["resumed"], name)
        assert set(first[name]["sparsity"]) == {0.5}
        assert first[name]["whole"]["manager"]["quantization"]["step"] == 6
        saved = [(tmp_path / name / x / "best_model.safetensors").read_bytes() for x in ("by_all", "by_the_first")]
        assert saved[0] == saved[1]
