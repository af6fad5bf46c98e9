"""Event files that TensorBoard reads."""

from __future__ import annotations

import os
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.engine.core.extras import MissingExtra, how_to_add

_BUCKETS = 30  # as many as TensorBoard draws


class EventWriter:
    """Writes a new event file in `folder`. Each event is on disk when its call returns, so a run can be watched."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        try:
            from tensorboard.compat.proto.event_pb2 import Event
            from tensorboard.summary.writer.record_writer import RecordWriter
        except ImportError as error:
            raise MissingExtra(
                f"Event files need tensorboard; set_tensorboard(False) turns them off. {how_to_add('tensorboard')}"
            ) from error
        # TensorBoard reads a folder's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self.path = Path(folder) / f"events.out.tfevents.{seconds}.{nanoseconds:09d}.{uuid.uuid4().hex[:8]}"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._event, self._records = Event, RecordWriter(self.path.open("xb"))
        self._write(file_version="brain.Event:2")

    def scalar(self, tag: str, value: float, step: int) -> None:
        self._write(step=int(step), summary={"value": [{"tag": tag, "simple_value": float(value)}]})

    def histogram(self, tag: str, values: Any, step: int) -> None:
        """Leaves out infinities and NaN, and writes nothing if no value is left."""
        values = np.asarray(values, np.float64).ravel()
        values = values[np.isfinite(values)]
        if not values.size:
            return
        low, high = values.min(), values.max()
        # Edges of our own, since NumPy refuses a range too narrow to divide.
        edges = np.unique(np.linspace(low, high, _BUCKETS + 1))
        counts = np.histogram(values, edges)[0] if low < high else np.array([values.size])
        histogram = {
            "min": low,
            "max": high,
            "num": values.size,
            "sum": values.sum(),
            "sum_squares": values @ values,
            "bucket_limit": edges[-len(counts) :].tolist(),
            "bucket": counts.tolist(),
        }
        self._write(step=int(step), summary={"value": [{"tag": tag, "histo": histogram}]})

    def close(self) -> None:
        self._records.close()

    def _write(self, **fields: Any) -> None:
        self._records.write(self._event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()
