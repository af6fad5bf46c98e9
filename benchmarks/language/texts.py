"""WikiText-2 as windows of tokens."""

from __future__ import annotations

from pathlib import Path

import numpy as np

CALIBRATION, TEST = "wiki.valid.raw", "wiki.test.raw"
CONTEXT, TEST_WINDOWS = 1024, 32


def windows(model: str, path: Path, length: int = CONTEXT) -> np.ndarray:
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(model)(path.read_text("utf-8"), verbose=False).input_ids
    return np.array(ids[: len(ids) // length * length]).reshape(-1, length)


def calibration(model: str, texts: Path, tokens: int, length: int = CONTEXT) -> np.ndarray:
    return np.random.default_rng(0).permutation(windows(model, texts / CALIBRATION, length))[: tokens // length]
