"""Perplexity, and the KL divergence from the original's next-token distribution. A row is a window of text."""

from __future__ import annotations

import numpy as np

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.parallel import ordered_map
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.metrics.scorer import Evidence, Scorer

LOGITS = "logits"
_TOKENS_AT_ONCE = 8


class _NextToken(Scorer):
    """The statistics are sums over a window's predictions: of the log loss, of the divergence, and of 1."""

    def __init__(self, evidence: Evidence | None = None) -> None:
        if evidence is not None:
            raise InputError(
                "The metrics perplexity and kl need a causal language model with its tokenizer. "
                "Pass its Hugging Face folder or id, and text as --data."
            )

    def statistics(self, outputs: Arrays, reference: Arrays, labels: np.ndarray | None, size: int) -> np.ndarray:
        """`labels` are the windows' token ids."""
        assert labels is not None
        return np.array([_sums(*window) for window in zip(outputs[LOGITS], reference[LOGITS], labels, strict=True)])


class Perplexity(_NextToken):
    def score(self, totals: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(totals[..., 0] / totals[..., 2])


class Divergence(_NextToken):
    """In nats per token."""

    def score(self, totals: np.ndarray) -> np.ndarray:
        return np.maximum(totals[..., 1] / totals[..., 2], 0)


def _sums(logits: np.ndarray, reference: np.ndarray, ids: np.ndarray) -> np.ndarray:
    def part(start: int) -> tuple[float, float, int]:
        rows = slice(start, min(start + _TOKENS_AT_ONCE, len(ids) - 1))
        found, wanted, following = _log_softmax(logits[rows]), _log_softmax(reference[rows]), ids[1:][rows]
        divergence = (np.exp(wanted) * (wanted - found)).sum(-1).sum(dtype=np.float64)
        return -found[np.arange(len(following)), following].sum(dtype=np.float64), divergence, len(following)

    return np.sum(list(ordered_map(part, range(0, len(ids) - 1, _TOKENS_AT_ONCE))), axis=0)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    # A token that a model forbids has minus infinity, whose difference from itself is not a number.
    shifted = np.maximum(logits - logits.max(-1, keepdims=True), -1e4)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
