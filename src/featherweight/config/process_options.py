"""The settings that hold for the whole process."""

from __future__ import annotations

import os
import time
from typing import Any

from featherweight.config import checks
from featherweight.config.checks import Config, Setting


def _path(name: str, value: Any) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path:
        raise checks.expected(name, "a path", value)
    return path


class Options(Config):
    """`workspace` is only a name here. Whoever writes there creates the folder."""

    random_seed = Setting(checks.whole(0))
    workspace = Setting(_path)
    resume_from = Setting(checks.optional(_path))
    tensorboard = Setting(checks.flag)

    def __init__(self) -> None:
        self.random_seed = 1978
        self.workspace = time.strftime("./nc_workspace/%Y-%m-%d_%H-%M-%S/")
        self.resume_from = None
        self.tensorboard = False


options = Options()
