"""DINOv2, on photographs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from transformers import AutoModel, BitImageProcessorPil

from benchmarks.exporters.models.export import export
from benchmarks.exporters.models.sources import Sources
from benchmarks.race.builders.job import Arrays

DINOV2 = "facebook/dinov2-small"


def dinov2(sources: Sources, model: Path) -> Iterator[Arrays]:
    example, outputs = np.zeros((2, 3, 224, 224), np.float32), ["last_hidden_state", "pooler_output"]
    export(AutoModel.from_pretrained(DINOV2), "pixel_values", example, outputs, model, dynamo=True)
    processor = BitImageProcessorPil.from_pretrained(DINOV2)
    for path in sources.photographs:
        yield {"pixel_values": processor(Image.open(path).convert("RGB"), return_tensors="np")["pixel_values"][0]}
