"""The settings that hold for the whole process."""

from __future__ import annotations

import os
import random
import sys
import time
from typing import Any, ClassVar

from featherweight.config import checks
from featherweight.config.checks import Config, Setting

_DEFAULT_SEED = 1978


def _path(name: str, value: Any) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path:
        raise checks.expected(name, "a path", value)
    return path


class Options(Config):
    """`workspace` is only a name here. Whoever writes there creates the folder."""

    workspace = Setting(_path)
    resume_from = Setting(checks.optional(_path))
    tensorboard = Setting(checks.flag)
    seedings: ClassVar[int] = 0
    """How often `reseed` has seeded, so that generators of our own can start over too."""

    def __init__(self) -> None:
        self.workspace = time.strftime("./nc_workspace/%Y-%m-%d_%H-%M-%S/")
        self.resume_from = None
        self.tensorboard = False

    def __repr__(self) -> str:
        settings = {"random_seed": self.random_seed, **vars(self)}
        return f"Options({', '.join(f'{name}={value!r}' for name, value in settings.items())})"

    @property
    def random_seed(self) -> int:
        return vars(self).get("random_seed", _DEFAULT_SEED)

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        vars(self)["random_seed"] = checks.whole(0)("random_seed", seed)

    def reseed(self) -> None:
        """Seeds the global generators of Python, NumPy and each loaded framework, if the user has assigned a seed.

        The default alone does not count, so that a program which seeds for itself keeps its own sequence.
        """
        if "random_seed" not in vars(self):
            return
        import numpy as np

        Options.seedings += 1
        random.seed(self.random_seed)
        np.random.seed(self.random_seed % 2**32)  # noqa: NPY002 (users' code draws from the global generator)
        seed = self.random_seed % 2**31  # MXNet and MindSpore take a C int
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self.random_seed % 2**64)
        if mxnet := sys.modules.get("mxnet"):
            mxnet.random.seed(seed)
        if mindspore := sys.modules.get("mindspore"):
            mindspore.set_seed(seed)


options = Options()
