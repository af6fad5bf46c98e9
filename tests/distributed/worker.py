"""What torchrun starts. It runs the scenarios that are named, or all, and leaves a file for each that passes."""

import faulthandler
import sys
from datetime import timedelta

import torch.distributed as dist

from featherweight.config import options
from tests.distributed import fitting_scenarios, training_scenarios
from tests.distributed.kit import FOLDER, RANK

SCENARIOS = {x.__name__: x for x in (*training_scenarios.SCENARIOS, *fitting_scenarios.SCENARIOS)}
DEADLOCKED_AFTER = 300

if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(seconds=DEADLOCKED_AFTER))
    options.workspace = FOLDER / "workspace"
    for name in sys.argv[1:] or SCENARIOS:
        faulthandler.dump_traceback_later(DEADLOCKED_AFTER, exit=True)
        SCENARIOS[name]()
        dist.barrier()
        (FOLDER / f"{name}.{RANK}.passed").touch()
    dist.destroy_process_group()
