"""On a simulated clock: real times belong in benchmarks."""

import numpy as np
import pytest

from featherweight.engine.tuning import timing


class Machine:
    def __init__(self, monkeypatch, slowdown):
        self.now, self.runs, self._slowdown = 0.0, 0, slowdown
        monkeypatch.setattr(timing.time, "perf_counter", lambda: self.now)

    def session(self, seconds):
        def run(batch):
            self.runs += 1
            self.now += seconds * batch["length"] * self._slowdown(self.now)

        return type("Session", (), {"run": staticmethod(run)})


def test_a_drifting_machine_and_uneven_batches_do_not_bias_the_ratio(monkeypatch):
    machine = Machine(monkeypatch, lambda now: 1 + now / 2)
    batches = [{"length": length} for length in (1, 5, 2)]
    slow, fast = timing.race([machine.session(0.004), machine.session(0.002)], batches, seconds=3)
    assert (slow.speedup, fast.speedup) == (1, pytest.approx(2, rel=0.01))
    assert fast.p95_ms > fast.latency_ms > 2


@pytest.mark.parametrize(("other", "extended"), [(0.1, True), (0.03, False)])
def test_only_a_close_race_gets_extra_time_for_noise(monkeypatch, other, extended):
    rng = np.random.default_rng(0)
    machine = Machine(monkeypatch, lambda now: rng.uniform(1, 1.5))
    timing.race([machine.session(0.1), machine.session(other)], [{"length": 1}], seconds=3)
    assert (machine.now > 10) == extended


def test_code_generated_once_for_each_shape_stays_out_of_the_percentile(monkeypatch):
    machine, seen = Machine(monkeypatch, None), set()

    def run(batch):
        machine.now += 0.01 if batch["x"].shape in seen else 0.05
        seen.add(batch["x"].shape)

    session = type("Session", (), {"run": staticmethod(run)})
    (found,) = timing.race([session], [{"x": np.zeros(length)} for length in range(1, 30)], seconds=1)
    assert found.p95_ms == pytest.approx(10)
