"""Continues a text with the model.onnx and tokenizer.json in this file's folder.

pip install onnxruntime tokenizers
python generate.py "The capital of France is" 40
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np


class Generator:
    """One sequence, with the keys and values of its tokens so far."""

    def __init__(self, session: Any) -> None:
        self.session, self.length = session, 0
        self.cache = {
            past.name: np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)
            for past in session.get_inputs()
            if past.name.startswith("past_key_values.")
        }
        self.outputs = ["logits", *(name.replace("past_key_values.", "present.") for name in self.cache)]

    def inputs(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        total = self.length + ids.shape[1]
        mask, positions = np.ones((1, total), np.int64), np.arange(self.length, total, dtype=np.int64)[None]
        return {"input_ids": ids.astype(np.int64), "attention_mask": mask, "position_ids": positions, **self.cache}

    def feed(self, ids: np.ndarray) -> np.ndarray:
        """The logits [1, token, vocabulary] for more tokens [1, token]."""
        logits, *present = self.session.run(self.outputs, self.inputs(ids))
        self.cache, self.length = dict(zip(self.cache, present, strict=True)), self.length + ids.shape[1]
        return logits

    def generate(self, prompt: list[int], count: int, stops: Collection[int] = ()) -> list[int]:
        """Takes the likeliest token each time."""
        new: list[int] = []
        while len(new) < count and not (new and new[-1] in stops):
            new.append(int(self.feed(np.array([new[-1:] or prompt]))[0, -1].argmax()))
        return new


def main(prompt: str = "Once upon a time", count: str = "40") -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    import tokenizers

    folder = Path(__file__).parent
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), providers=["CPUExecutionProvider"])
    about, ids = json.loads(session.get_modelmeta().custom_metadata_map["generation"]), tokenizer.encode(prompt).ids
    room = (about["context"] or sys.maxsize) - len(ids)
    if not ids or room < 1:
        sys.exit(f"Expected a prompt that is shorter than the model's context and not empty, found {len(ids)} tokens.")
    print(tokenizer.decode(ids + Generator(session).generate(ids, min(int(count), room), about["stops"])))


if __name__ == "__main__":
    main(*sys.argv[1:])
