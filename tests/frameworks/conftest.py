"""Each folder here holds the tests of one framework. None has an __init__.py, or it would be imported in its place."""

import pytest

from tests.frameworks.wheels import PLATFORMS, is_installed, is_tested, required

collect_ignore = [name for name in PLATFORMS if not is_tested(name)]

if missing := [name for name in required() if not is_installed(name)]:
    raise pytest.UsageError(f"FRAMEWORKS names {' and '.join(missing)}, which this environment lacks.")


def pytest_collection_modifyitems(items):
    """MXNet warns on every array that it makes."""
    for item in items:
        item.add_marker(pytest.mark.filterwarnings("ignore::DeprecationWarning:mxnet"))
