import tempfile
from contextlib import closing
from dataclasses import replace

import pytest

from featherweight.engine.tuning.timing import Timing
from featherweight.engine.tuning.workbench import Workbench


@pytest.fixture(scope="session")
def _rig(tmp_path_factory):
    pytest.importorskip("distributed")
    from tests.cluster.rig import Rig

    with closing(Rig(tmp_path_factory.mktemp("cluster"))) as rig:
        yield rig


@pytest.fixture
def rig(_rig, monkeypatch):
    # However busy the machine is, a run starts with both workers.
    monkeypatch.setattr("featherweight.engine.backends.dask.roster.APPEAR_SECONDS", 600)
    _rig.fill()
    return _rig


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A folder that the workers cannot open, which also has this process's temporary files."""
    from tests.cluster.rig import USERS_DISK

    (folder := tmp_path / USERS_DISK).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(autouse=True)
def even_times(monkeypatch):
    """So that no timing sends two searches different ways."""

    def kernels(self, artifact, kernels=Workbench.kernels):
        return [replace(kernel, milliseconds=1.0) for kernel in kernels(self, artifact)]

    monkeypatch.setattr(Workbench, "kernels", kernels)
    monkeypatch.setattr(Workbench, "race", lambda self, *artifacts, **_: [Timing(1, 1, 1)] * len(artifacts))
