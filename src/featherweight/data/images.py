"""Data sets of image files. A sample is an RGB array of [height, width, 3], and its class's number."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.config import checks
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.folders import file_names, visible
from featherweight.engine.data.readers.images import SUFFIXES, load_image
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
        sample = np.array(load_image(path)), label
        return self.transform(sample) if self.transform else sample


class ImageFolder(_Images):
    """A sub-folder for each class. Classes are numbered in the order of their names."""

    def __init__(self, root: Location, transform: OfSample = None, filter: OfSample = None) -> None:
        folder = _folder("root", root)
        self.classes = [entry.name for entry in visible(folder) if entry.is_dir()]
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
            if len(parts) != 2 or not re.fullmatch(r"\d{1,9}", parts[1]) or not _is_file(folder / parts[0]):
                raise InputError(
                    f"{listing}, line {number}: Expected a file in {folder} and a label, found {line[:200]!r}."
                )
            samples.append((folder / parts[0], int(parts[1])))
        if not samples:
            raise InputError(f"{listing} lists no images. It needs lines such as 'cat.jpg 281'.")
        super().__init__(samples, transform, filter)


def _folder(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not Path(value).expanduser().is_dir():
        raise checks.expected(name, "a folder that exists", value)
    return Path(value).expanduser()


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for a name that is too long)


def _images_in(folder: Path) -> list[Path]:
    return sorted(folder / name for name in file_names(folder) if name.lower().endswith(SUFFIXES))
