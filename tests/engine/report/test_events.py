import sys
from contextlib import closing

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from featherweight import InputError
from featherweight.engine.report.events import EventWriter


def read(folder):
    return EventAccumulator(str(folder), {"histograms": 0}).Reload()


def test_scalars_can_be_read_before_the_writer_closes(tmp_path):
    with closing(EventWriter(tmp_path / "runs" / "eval")) as writer:
        writer.scalar("accuracy", 0.75, 0)
        writer.scalar("accuracy", np.float32(0.5), np.int64(3))
        events = read(tmp_path / "runs" / "eval").Scalars("accuracy")
    assert [(event.step, event.value) for event in events] == [(0, 0.75), (3, 0.5)]


def test_a_second_writer_adds_to_the_first(tmp_path):
    for step in range(3):
        with closing(EventWriter(tmp_path)) as writer:
            writer.scalar("loss", step, step)
    assert [event.step for event in read(tmp_path).Scalars("loss")] == [0, 1, 2]


@pytest.mark.parametrize(
    "values", [np.random.default_rng(0).normal(size=(20, 50)), np.zeros(7), np.array([1, np.nextafter(1, 2)])]
)
def test_a_histogram_counts_every_finite_value(tmp_path, values):
    with closing(EventWriter(tmp_path)) as writer:
        writer.histogram("weight", [*values.ravel(), np.nan, np.inf], 2)
        writer.histogram("weight", [np.nan], 3)
    (event,) = read(tmp_path).Histograms("weight")
    found = event.histogram_value
    assert (event.step, found.num, found.min, found.max) == (2, values.size, values.min(), values.max())
    assert (found.sum, found.sum_squares) == pytest.approx((values.sum(), (values**2).sum()))
    assert np.cumsum(found.bucket).tolist() == [(values <= limit).sum() for limit in found.bucket_limit]


def test_without_tensorboard_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(InputError, match=r"featherweight\[tensorboard\] with: .*pip install"):
        EventWriter(tmp_path / "runs")
    assert not (tmp_path / "runs").exists()
