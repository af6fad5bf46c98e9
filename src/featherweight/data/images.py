"""Data sets of image files. A sample is an RGB array of [height, width, 3], and its class's number."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from featherweight.config import checks
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.images import SUFFIXES, upright_rgb
from featherweight.engine.data.readers.lines import read_lines

Location = str | os.PathLike[str]
OfSample = Callable[[tuple[Any, int]], Any] | None


class _Images:
    """`transform` takes and returns a whole (image, label) sample. `filter` is asked about each (path, label)."""

    def __init__(self, samples: list[tuple[Path, int]], transform: OfSample, keeps: OfSample) -> None:
        self.samples, self.transform = [x for x in samples if keeps is None or keeps(x)], transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        path, label = self.samples[index]
        try:
            with Image.open(path) as image:
                sample = np.array(upright_rgb(image)), label
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the image {path} ({error}). Remove it, or save it as JPEG.") from error
        return self.transform(sample) if self.transform else sample


class ImageFolder(_Images):
    """A sub-folder for each class. Classes are numbered in the order of their names."""

    def __init__(self, root: Location, transform: OfSample = None, filter: OfSample = None) -> None:
        folder = _folder("root", root)
        self.classes = sorted(x.name for x in folder.iterdir() if x.is_dir() and _is_visible(x.name))
        samples = [(path, label) for label, name in enumerate(self.classes) for path in _images_in(folder / name)]
        if not samples:
            raise InputError(f"{folder} has no sub-folder with images. ImageFolder needs one for each class.")
        super().__init__(samples, transform, filter)


class ImagenetRaw(_Images):
    """One folder of images, and a list with a line `name label` for each. By default that is its val_map.txt."""

    def __init__(
        self,
        data_path: Location,
        image_list: Location | None = None,
        transform: OfSample = None,
        filter: OfSample = None,
    ) -> None:
        folder = _folder("data_path", data_path)
        listing = Path(image_list or folder / "val_map.txt").expanduser()
        if not listing.is_file():
            raise checks.expected("image_list", "a text file with lines such as 'cat.jpg 281'", str(listing))
        samples = []
        for number, line in enumerate(read_lines(listing), 1):
            if not (parts := line.strip().rsplit(None, 1)):
                continue
            if len(parts) != 2 or not parts[1].isdecimal() or not (folder / parts[0]).is_file():
                raise InputError(f"{listing}, line {number}: Expected a file in {folder} and a label, found {line!r}.")
            samples.append((folder / parts[0], int(parts[1])))
        super().__init__(samples, transform, filter)


def _folder(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not Path(value).expanduser().is_dir():
        raise checks.expected(name, "a folder that exists", value)
    return Path(value).expanduser()


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _images_in(folder: Path) -> list[Path]:
    found = (x for x in folder.rglob("*") if x.name.lower().endswith(SUFFIXES))
    return sorted(x for x in found if all(map(_is_visible, x.relative_to(folder).parts)))
