"""Two real ranks, started once by torchrun, go through every scenario."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.core.errors import InputError
from featherweight.training import prepare_compression
from tests.distributed.kit import Net, pruning
from tests.distributed.worker import SCENARIOS


def test_two_ranks_pass_every_scenario(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"} if os.name == "posix" else {}
    address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            *address,
            "-m",
            "tests.distributed.worker",
        ],
        cwd=Path(__file__).parents[2],
        env=os.environ | loopback | {"SHARED_FOLDER": str(tmp_path), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    left = [name for name in SCENARIOS if len(list(tmp_path.glob(f"{name}.*.passed"))) < 2]
    assert not left and not run.returncode, f"Stopped at {left[:1]}:\n{run.stderr[-8000:]}"


@pytest.mark.parametrize("conf", [pruning(), QuantizationAwareTrainingConfig()])
def test_parameters_with_the_mark_of_zero_are_refused(conf):
    model = Net()
    model.fc1.weight.data, model.fc1.weight.ds_id = torch.empty(0), 0
    with pytest.raises(InputError, match="sharded by DeepSpeed's ZeRO"):
        prepare_compression(model, conf)


@pytest.mark.parametrize(
    ("name", "own"),
    [("module.fc1", "fc1"), (r"^module\._orig_mod\.fc", "fc"), ("module.*", ".*"), ("modules.0", "modules.0")],
)
def test_a_wrappers_prefix_is_dropped_unless_it_is_the_models_own(name, own):
    assert without_wrappers(Net(), name) == own
    assert without_wrappers(torch.nn.ModuleDict({"module": Net()}), name) == name
