import pytest

from featherweight.engine.tuning import timing, workbench


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr(workbench, "race", lambda sessions, batches, seconds: timing.race(sessions, batches, 0.01))
