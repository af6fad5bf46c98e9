"""`launcher.py COST.json SECONDS COMMAND...` runs a command and writes down what it cost.

A process inherits its parent's peak memory across fork and exec, so the command is started from this small process
and not from the race, which holds models and data. Import nothing heavy here.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def main(record: str, limit: str, *command: str) -> None:
    timed_out = False

    def stop(*_: object) -> None:
        nonlocal timed_out
        timed_out = True
        os.kill(child, signal.SIGKILL)

    begin = time.perf_counter()
    child = os.posix_spawnp(command[0], command, os.environ)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child too, which decides when to end
    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, float(limit))  # zero sets no timer
    _, status, usage = os.wait4(child, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    cost = {
        "seconds": time.perf_counter() - begin,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    }
    Path(record).write_text(
        json.dumps({"code": os.waitstatus_to_exitcode(status), "timed_out": timed_out, "cost": cost})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
