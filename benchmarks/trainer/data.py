"""SST-2, from a folder with train.tsv, dev.tsv and test.tsv."""

from __future__ import annotations

import csv
import random
from pathlib import Path
from typing import Any

import numpy as np

INPUTS = "input_ids", "attention_mask"
TOKENS = 64
# Most training rows are short phrases, and the other splits have whole sentences.
FEWEST_WORDS = 8

Row = dict[str, Any]


def read(folder: Path, split: str) -> list[tuple[str, int]]:
    with (folder / f"{split}.tsv").open(encoding="utf-8", newline="") as file:
        return [(x["sentence"], int(x["label"])) for x in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]


def training_slice(folder: Path, tokenizer: Any, rows: int) -> list[Row]:
    long_enough = [x for x in read(folder, "train") if len(x[0].split()) >= FEWEST_WORDS]
    chosen = random.Random(0).sample(long_enough, min(rows, len(long_enough)))
    return [{**_encoded(tokenizer, text), "labels": label} for text, label in chosen]


def arrays(folder: Path, split: str, tokenizer: Any) -> dict[str, np.ndarray]:
    """Padded, as the referee takes them."""
    texts, labels = zip(*read(folder, split), strict=True)
    return {**_encoded(tokenizer, list(texts), padding="max_length", return_tensors="np"), "label": np.array(labels)}


def _encoded(tokenizer: Any, text: str | list[str], **options: Any) -> Any:
    return tokenizer(text, truncation=True, max_length=TOKENS, return_token_type_ids=False, **options)
