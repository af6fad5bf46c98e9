"""How close outputs are to the original's, or to numeric labels: SQNR, cosine and MSE."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics.scorer import Evidence, Scorer, counterpart, describe_output, ratio

MAX_DB = 200.0
"""The SQNR of identical outputs: a number, since JSON has no infinity."""


class Sqnr(Scorer):
    """A row's statistics: signal and noise energy in turn, for each output and each of its parts."""

    def __init__(self, evidence: Evidence) -> None:
        self._names = _compared_outputs(evidence.first)
        self._parts = {name: (np.asarray(parts), np.unique(parts)) for name, parts in evidence.parts.items()}

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        columns = []
        for name in self._names:
            expected, found = _comparable(reference[name], counterpart(outputs, reference, name))
            with np.errstate(over="ignore", invalid="ignore"):
                energies = np.square(expected), np.square(found - expected)
            signal, noise = (self._by_part(name, energy, size) for energy in energies)
            if name not in outputs or outputs[name].shape != expected.shape:
                noise[:, 0] = np.inf  # Even if the original's output is empty.
            columns.append(np.stack([signal, noise], axis=-1).reshape(size, -1))
        return np.concatenate(columns, axis=1)

    def _by_part(self, name: str, energy: np.ndarray, size: int) -> np.ndarray:
        """Column 0 is the whole output, which is never worse than its worst part and stands in if parts do not fit."""
        parts, numbers = self._parts.get(name, (np.zeros(()), np.zeros(0)))
        sums = np.zeros((size, 1 + len(numbers)))
        sums[:, 0] = _row_sums(energy, size)
        if len(numbers) and _broadcasts(parts.shape, energy.shape):
            shape = (1,) * (energy.ndim - parts.ndim) + parts.shape
            reduced = energy.sum(axis=tuple(axis for axis in range(1, len(shape)) if shape[axis] == 1), keepdims=True)
            for column, number in enumerate(numbers, start=1):
                sums[:, column] = _row_sums(np.where(parts == number, reduced, 0), size)
        return sums

    def score(self, totals: np.ndarray) -> np.ndarray:
        signal, noise = totals[..., 0::2], totals[..., 1::2]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            decibels = np.clip(10 * np.log10(ratio(signal, noise, np.inf)), -MAX_DB, MAX_DB)
        return np.where(np.isfinite(noise), decibels, -np.inf).min(axis=-1)


class Cosine(Scorer):
    """A row's statistics: its cosine and a count of one, for each output."""

    def __init__(self, evidence: Evidence) -> None:
        self._names = _compared_outputs(evidence.first)

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        columns = []
        for name in self._names:
            expected, found = _comparable(reference[name], counterpart(outputs, reference, name))
            with np.errstate(over="ignore", invalid="ignore"):
                dot, left, right = (_row_sums(x, size) for x in (expected * found, expected**2, found**2))
                cosines = np.where(left + right == 0, 1, ratio(dot, np.sqrt(left) * np.sqrt(right)))
            counted = np.ones(size) if _has_rows(expected, size) else _row_sums(np.ones(()), size)
            columns += [counted * np.where(np.isfinite(cosines), cosines.clip(-1, 1), -1), counted]
        return np.stack(columns, axis=1)

    def score(self, totals: np.ndarray) -> np.ndarray:
        return ratio(totals[..., 0::2], totals[..., 1::2], 1.0).min(axis=-1)


class Mse(Scorer):
    """A row's statistics: its squared error, its elements, and the energy of what it is compared with."""

    def __init__(self, evidence: Evidence) -> None:
        first, labels = evidence.first, evidence.labels
        name, output = next(iter(first.items()))
        self.against_labels = (
            labels is not None
            and labels.dtype.kind in "fiub"
            and output.dtype.kind in "fiub"
            and _has_rows(output, evidence.size)
            and np.squeeze(labels[0]).shape == np.squeeze(output[0]).shape
        )
        self._names = [name] if self.against_labels else _compared_outputs(first)
        if labels is not None and self.against_labels and not np.isfinite(labels).all():
            raise InputError(
                f"Expected finite labels for mse, found {np.sum(~np.isfinite(labels))} that are NaN or infinite. "
                "Remove their rows."
            )

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        statistics = np.zeros((size, 3))
        for name in self._names:
            target = reference[name]
            if labels is not None and self.against_labels:
                if labels.size != target.size:
                    raise InputError(
                        f"Expected the output to have the labels' shape {list(labels.shape)} in every batch, found "
                        f"{describe_output(name, target)}. Pad the inputs to one length."
                    )
                target = np.where(np.isneginf(target), target, labels.reshape(target.shape))
            expected, found = _comparable(target, counterpart(outputs, reference, name))
            with np.errstate(over="ignore", invalid="ignore"):
                terms = np.square(found - expected), ~np.isneginf(target), np.square(expected)
            statistics += np.stack([_row_sums(term, size) for term in terms], axis=1)
        return statistics

    def score(self, totals: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(totals[..., 0]), ratio(totals[..., 0], totals[..., 1]), np.inf)

    def mean_square(self, totals: np.ndarray) -> float:
        """The error of answering zero everywhere."""
        return float(ratio(totals[2], totals[1]))


def fidelity_db(
    reference: Sequence[Arrays], outputs: Sequence[Arrays], parts: Mapping[str, np.ndarray] | None = None
) -> float:
    """The `sqnr` metric on batches that are in memory."""
    sqnr = Sqnr(Evidence(reference, 1, parts=parts or {}))
    # Only the totals matter here, so each batch counts as one row.
    lines = [sqnr.statistics(found, expected, None, 1) for expected, found in zip(reference, outputs, strict=True)]
    return float(sqnr.score(np.concatenate(lines).sum(axis=0)))


def _compared_outputs(outputs: Arrays) -> list[str]:
    """The distance between two class numbers or indices means little, so they count only if there is nothing else."""
    for kinds in ("f", "iub"):
        if names := [name for name, array in outputs.items() if array.dtype.kind in kinds]:
            return names
    found = ", ".join(describe_output(name, array) for name, array in outputs.items())
    raise InputError(f"Expected a numeric output to compare, found {found}. Use --metric module:function.")


def _comparable(expected: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In double precision, with the infinities that both share (masked scores, say) turned into zeros."""
    expected, found = expected.astype(np.float64), found.astype(np.float64)
    shared = np.isinf(expected) & (expected == found)
    expected[shared] = found[shared] = 0
    return expected, found


def _has_rows(array: np.ndarray, size: int) -> bool:
    return array.shape[:1] == (size,)


def _row_sums(values: np.ndarray, size: int) -> np.ndarray:
    """If the first axis is not the batch, all goes to the first row: equal shares would pass for independent rows."""
    if _has_rows(values, size):
        return values.sum(axis=tuple(range(1, values.ndim)), dtype=np.float64)
    sums = np.zeros(size)
    sums[0] = values.sum()
    return sums


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))
