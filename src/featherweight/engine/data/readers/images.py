"""Folders of images: a sub-folder per class, or flat and unlabelled."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.fitting import fit_encoded, listing
from featherweight.engine.data.labels import class_count, class_indices
from featherweight.engine.data.readers.request import Request

# HEIC needs a Pillow plug-in. It is listed so that such photos give an error instead of going missing.
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".jfif",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
)


class ImageRows:
    def __init__(self, folder: Path, request: Request) -> None:
        self._folder, self._signature = folder.resolve(), request.signature
        self._files = list(_image_names(folder))
        if not self._files:
            raise InputError(
                f"{folder} holds no images ({', '.join(SUFFIXES[:4])}, ...). For arrays or a table, name the file."
            )
        self._encode = request.image_encoder(str(folder))
        self.labels = _labels(folder, self._files, request)

    def __len__(self) -> int:
        return len(self._files)

    def read(self, indices: Sequence[int]) -> Arrays:
        images = [_load(self._folder / self._files[index]) for index in indices]
        return fit_encoded(self._encode(images), self._signature, "the image processor's output")

    def describe(self, index: int) -> str:
        return self._files[index]


def upright_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it."""
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith("I;16"):  # Pillow would clip these to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def _load(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return upright_rgb(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Remove it, or save it as JPEG or PNG.") from error


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if not entry.name.startswith((".", "__MACOSX")))
        return sorted(shown, key=lambda entry: entry.name)


def _image_names(folder: Path, parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """Relative to `folder`, sorted."""
    real = folder.resolve()
    if real in parents:  # a link back to a folder above
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in _image_names(Path(entry.path), (*parents, real)))
        elif entry.name.lower().endswith(SUFFIXES):
            yield entry.name


def _labels(folder: Path, files: list[str], request: Request) -> np.ndarray | None:
    loose = [name for name in files if "/" not in name]
    if len(loose) == len(files):
        return None
    if loose:
        raise InputError(
            f"{folder} has class folders, but also images outside them ({listing(loose, 3)}). "
            "Move each image into the folder of its class."
        )
    classes = [name.partition("/")[0] for name in files]
    names = set(classes)
    # An empty folder still holds its place in the sorted order.
    if len(every := {entry.name for entry in _visible(folder) if entry.is_dir()}) == class_count(request.signature):
        names = every
    indices = class_indices(names, request.signature, request.preprocessor, f"the sub-folders of {folder}")
    return np.array([indices[name] for name in classes], np.int64)
