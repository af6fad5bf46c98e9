"""Which frameworks that need NumPy 1.26 can be installed here. `python -m tests.frameworks.wheels` lists them."""

import os
import platform
import sys
from importlib import metadata

# MXNet has a wheel for Arm too, but it does not load without Arm's Performance Libraries.
PLATFORMS = {
    "mxnet": {("Linux", "x86_64")},
    "mindspore": {("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")},
}
LAST_PYTHON = 3, 12  # of NumPy 1.26


def installable():
    here = platform.system(), platform.machine()
    return [name for name, known in PLATFORMS.items() if here in known and sys.version_info[:2] <= LAST_PYTHON]


def required():
    """What `make test-frameworks` names."""
    return os.environ.get("FRAMEWORKS", "").split()


def is_installed(name):
    try:
        metadata.version(name)
    except metadata.PackageNotFoundError:
        return False
    return True


def is_tested(name):
    """A framework that is required is tested even if it is missing, so that its tests fail."""
    return name in required() or is_installed(name)


if __name__ == "__main__":
    print(*installable())
