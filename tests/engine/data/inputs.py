"""Signatures and simple preprocessors that the reader tests share."""

import numpy as np

from featherweight.engine.core.signature import Signature, TensorSpec
from featherweight.engine.data.preprocessor import Preprocessor
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.reading import Guesses
from featherweight.engine.pipeline.reading_options import parse_reading


def opened(source, model, scratch, *, preprocessor=None, limit=None, notes=None, **options):
    """`options` are those of `compress`, and `notes` is a list that gets what the readers tell."""
    reading, guesses = parse_reading(options), Guesses(([] if notes is None else notes).append)
    return open_dataset(
        source, model, scratch=scratch, preprocessor=preprocessor, reading=reading, limit=limit, guesses=guesses
    )


def signature(classes=2, dtype="float32", **shapes):
    inputs = tuple(TensorSpec(name, np.dtype(dtype), shape) for name, shape in shapes.items())
    return Signature(inputs, (TensorSpec("logits", np.dtype("float32"), ("batch", classes)),))


def everything(dataset):
    return next(dataset.batches(len(dataset))).inputs


def descriptions(dataset):
    return [dataset.describe(index) for index in range(len(dataset))]


def word_lengths(texts, pairs):
    """A tokenizer whose ids are the lengths of the words; 99 separates a pair."""
    rows = [[len(word) for word in text.split()] for text in texts]
    for row, pair in zip(rows, pairs or (), strict=False):
        row += [99, *map(len, pair.split())]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int32)
    return {"input_ids": ids, "attention_mask": ids > 0, "unused": ids}


def corner_pixels(images):
    return {"pixel_values": np.array([image.getpixel((0, 0)) for image in images], np.float32)}


VECTORS = signature(x=("batch", 3))
TOKENS = signature(dtype="int64", input_ids=("batch", "tokens"), attention_mask=("batch", "tokens"))
TEXT = Preprocessor(encode_text=word_lengths, class_names=["NEGATIVE", "POSITIVE"])
PIXELS = Preprocessor(encode_images=corner_pixels)
