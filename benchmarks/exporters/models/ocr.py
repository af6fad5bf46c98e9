"""RapidOCR's text detector and its classifier of upside-down lines, on rendered text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks.exporters.models.sources import Sources
from benchmarks.race.builders.job import Arrays

PACKAGE = ("rapidocr", "3.10.0")
PAGE = 736  # RapidOCR enlarges the shorter side to this
LINE_HEIGHT, LINE_WIDTH = 48, 192


def detector(sources: Sources, model: Path) -> Iterator[Arrays]:
    """Pages of text on a faded photograph, a little askew."""
    sources.copy_from_wheel(*PACKAGE, "rapidocr/models/PP-OCRv6_det_small.onnx", model)
    random, sentences = np.random.default_rng(0), iter(sources.sentences)
    for photograph in sources.photographs:
        page, ink = _background(photograph, (PAGE, PAGE), random)
        top, bottom = random.integers(10, 120), PAGE - random.integers(80, 240)
        while top < bottom:
            size, left = int(random.integers(16, 44)), random.integers(10, 160)
            for line in textwrap.wrap(next(sentences), int(1.9 * (PAGE - left) / size))[:2]:
                ImageDraw.Draw(page).text((left, top), line, ink, ImageFont.load_default(size))
                top += 1.4 * size
            top += random.integers(5, 60)
        yield {"x": _normalized(_scanned(page, 3, random))}


def classifier(sources: Sources, model: Path) -> Iterator[Arrays]:
    """Lines of a few words, half of them upside down."""
    sources.copy_from_wheel(*PACKAGE, "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx", model)
    random = np.random.default_rng(0)
    for sentence, photograph in zip(sources.sentences, sources.photographs, strict=False):
        text, size = " ".join(sentence.split()[: random.integers(2, 6)]), int(random.integers(16, 44))
        font = ImageFont.load_default(size)
        line, ink = _background(photograph, (int(font.getlength(text)) + size // 2, int(1.4 * size)), random)
        ImageDraw.Draw(line).text((size // 4, size // 10), text, ink, font)
        line = _scanned(line, 1, random).rotate(180 * int(random.integers(2)))
        width = min(LINE_WIDTH, math.ceil(LINE_HEIGHT * line.width / line.height))
        pixels = _normalized(line.resize((width, LINE_HEIGHT), Image.Resampling.BILINEAR))
        yield {"x": np.pad(pixels, [(0, 0), (0, 0), (0, LINE_WIDTH - width)])}


def _background(photograph: Path, size: tuple[int, int], random: np.random.Generator) -> tuple[Image.Image, tuple]:
    """And an ink that shows on it."""
    light, dark = tuple(random.integers(190, 256, 3).tolist()), tuple(random.integers(0, 80, 3).tolist())
    paper, ink = (light, dark) if random.random() < 0.75 else (dark, light)
    picture = Image.open(photograph).convert("RGB").resize(size)
    return Image.blend(Image.new("RGB", size, paper), picture, random.uniform(0, 0.4)), ink


def _scanned(image: Image.Image, degrees: float, random: np.random.Generator) -> Image.Image:
    askew = image.rotate(random.uniform(-degrees, degrees), Image.Resampling.BICUBIC, fillcolor=image.getpixel((0, 0)))
    return askew.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.9)))


def _normalized(image: Image.Image) -> np.ndarray:
    """As RapidOCR does it: blue first, from −1 to 1."""
    return np.asarray(image, np.float32)[..., ::-1].transpose(2, 0, 1) / 127.5 - 1
