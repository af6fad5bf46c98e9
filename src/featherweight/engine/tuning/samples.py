"""Divides the user's rows among calibration, probing and timing, taking fewer the heavier the model is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain

import numpy as np

from featherweight.engine.core.executor import Batches
from featherweight.engine.core.signature import Arrays, Signature
from featherweight.engine.core.tuition import Lessons, NotTrainable
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.padding import MASK, without_padding
from featherweight.engine.data.splicing import mostly_spliced
from featherweight.engine.tuning.lengths import likeliest_first
from featherweight.engine.tuning.lessons import FEWEST_ROWS, make_lessons, token_counts

# Multiply-adds to spend on one pass, and the fewest and the most rows whatever they cost.
_CALIBRATION = 8e11, 64, 512
_PROBE = 4e11, 24, 256
_FITTING, _SPARE = (1.2e12, 128, 3000), (5e11, 64, 1500)
_STEP = 2e10, FEWEST_ROWS, 32
_TIMED_BATCHES, _TEXT_BATCH, _MEASURED_ROWS = 32, 16, 1000
_PADDED_BATCH, _PADDED_EVERY = 4, 16
_BYTES_IN_MEMORY = 64_000_000


def _no_lessons() -> Lessons:
    raise NotTrainable("--data has too few rows to learn from")


@dataclass(frozen=True)
class Samples:
    calibration: Batches
    probe: list[Arrays]
    """Kept out of calibration where there are rows to spare, so that a method cannot win by overfitting."""
    timing: list[Arrays]
    shapes: list[Arrays]
    """A few batches of differing shapes, on which a rewrite must be exact."""
    fitting: Batches | None = None
    """This and the rest are there only for cuts, which are chosen and repaired on these rows."""
    cut_probe: Sequence[Arrays] = ()
    """The probe rows, in batches that are quick to run."""
    spare: Sequence[Arrays] = ()
    """Rows that no method sees."""
    lessons: Callable[[], Lessons] = _no_lessons
    """Rows to distil on, grouped on first use. None of them is probed, spare or scored."""


def choose_samples(
    data: Dataset,
    deployed: Dataset,
    signature: Signature,
    batch: int,
    example: Arrays,
    work: int,
    calibration_rows: int | None = None,
    *,
    for_cuts: bool = False,
    is_hurried: bool = False,
) -> Samples:
    """`deployed` is the data most like real use, and `work` is the multiply-adds that the example batch takes.

    A search that `is_hurried` calibrates and probes on half as many rows.
    """
    work_per_row = work / len(next(iter(example.values())))
    lengths = token_counts(deployed.shuffled()[:_MEASURED_ROWS]) if for_cuts and MASK in example else None
    if lengths is not None:
        work_per_row *= lengths.mean() / max(example[MASK][0].size, 1)
    elif MASK in example:
        work_per_row *= without_padding(example, signature)[MASK].size / max(example[MASK].size, 1)

    def affordable(allowed: float, fewest: int, most: int, *, halved: bool = False) -> int:
        return max(int(min(allowed / max(work_per_row, 1), most) / (1 + halved)), fewest)

    is_own_judge = deployed is data
    data, step = data.shuffled(), signature.fixed_batch or 1
    if lengths is not None and not is_own_judge:
        # A cut that is fitted to short texts drops what only long ones need.
        needed = sum(affordable(*use) for use in (_PROBE, _FITTING, _SPARE))
        data = data[likeliest_first(token_counts(data), lengths, needed)]
    probed = max(min(affordable(*_PROBE, halved=is_hurried), len(data) // 4) // batch, 1) * batch
    rest = data[probed:] if len(data) >= 2 * probed else data
    rows = rest[: max(calibration_rows or affordable(*_CALIBRATION, halved=is_hurried), step)]

    read = partial(_mixed_padding, rows, step, signature)
    calibration = Batches(len(_groups(len(rows), step, signature)), read, read)
    probe = _held(_mixed_padding(data[:probed], batch, signature))
    timing = timing_batches(deployed, signature, batch)
    samples = Samples(calibration, probe, timing, [example, *timing[:2], next(iter(calibration.read()))])
    if not for_cuts:
        return samples
    size = signature.fixed_batch or (_TEXT_BATCH if MASK in example and len(example[MASK]) > 1 else 1)
    spared = max(min(affordable(*_SPARE), len(rest) // 3, len(rest) - len(rows)), 0)
    used = min(max(affordable(*_FITTING), len(rows)), len(rest) - spared)
    parts = rest[:used][: affordable(*_FITTING)], data[:probed], rest[used : used + spared]
    fitting, cut_probe, spare = (_by_length(part, size, signature) for part in parts)
    spliced = Batches(fitting.count, lambda: map(mostly_spliced, fitting.read(), range(fitting.count)))
    samples = replace(samples, fitting=spliced, cut_probe=_held(cut_probe.read()), spare=_held(spare.read()))
    first_spare = len(data) - len(rest) + used
    if len(free := data[np.r_[probed:first_spare, max(first_spare + spared, probed) : len(data)]]) < FEWEST_ROWS:
        return samples
    fixed = signature.fixed_batch or (1 if len(next(iter(example.values()))) == 1 else None)

    @cache
    def lessons() -> Lessons:
        # By content too, since --data may repeat a row, or hold those of --eval-data.
        scored = () if is_own_judge else (x.inputs for x in deployed.batches(1))
        barred = chain(samples.cut_probe, samples.spare, scored)
        return make_lessons(free, signature, fixed or affordable(*_STEP), fixed is not None, barred)

    return replace(samples, lessons=lessons)


def _by_length(data: Dataset, size: int, signature: Signature) -> Batches:
    """Texts of like length share a batch, so that little of it is padding."""
    if len(data) and any(spec.name == MASK for spec in signature.inputs):
        data = data[np.argsort(token_counts(data), kind="stable")]
    count = -(-len(data) // size)
    return Batches(count, lambda: (without_padding(x, signature) for x in (full_batches(data, size) if count else ())))


def timing_batches(data: Dataset, signature: Signature, batch: int) -> list[Arrays]:
    """Text is timed at its real length."""
    batches = full_batches(data.shuffled()[: _TIMED_BATCHES * batch], batch)
    return _held(without_padding(inputs, signature) for inputs in batches)


def _mixed_padding(data: Dataset, size: int, signature: Signature, first: int = 0) -> Iterator[Arrays]:
    """Text is mostly run without its padding, which is quicker, but some must have it.

    Padding tokens can have the largest values of all, and a range is shared by every token of a batch.
    """
    for start, count in _groups(len(data), size, signature)[first:]:
        inputs = next(full_batches(data[start : start + count], count))
        yield inputs if count > size else without_padding(inputs, signature)


def _groups(rows: int, size: int, signature: Signature) -> list[tuple[int, int]]:
    """The start and the size of each batch. The larger ones are padded to their longest row, at least."""
    pads = size < _PADDED_BATCH and not signature.fixed_batch and any(spec.name == MASK for spec in signature.inputs)
    groups: list[tuple[int, int]] = []
    start = 0
    while start < rows:
        groups.append((start, _PADDED_BATCH if pads and len(groups) % _PADDED_EVERY == 0 else size))
        start += groups[-1][1]
    return groups


def full_batches(data: Dataset, size: int) -> Iterator[Arrays]:
    """The last is filled up with the first rows, since a model may accept only one batch size."""
    filled = data[np.arange(-(-len(data) // size) * size) % len(data)]
    return (batch.inputs for batch in filled.batches(size))


def _held(batches: Iterable[Arrays]) -> list[Arrays]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += sum(array.nbytes for array in batch.values())
        if size > _BYTES_IN_MEMORY:
            break
    return held
