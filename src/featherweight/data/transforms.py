"""The image transforms that a config can name. An image is an array of [height, width, channels] until ToTensor."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from featherweight.config import checks
from featherweight.config.frameworks import PYTORCH
from featherweight.engine.core.errors import InputError

Transform = Callable[[np.ndarray], np.ndarray]
"""Each is a partial or a plain function, so that it can be pickled for a loader's workers."""
Size = int | Sequence[int]

_RESAMPLING = {name: Image.Resampling[name.upper()] for name in ("nearest", "bilinear", "bicubic")}
_CROP_TRIES = 10
_numbers = checks.list_of(checks.number(-math.inf))


class Compose:
    """Transforms the image of an (image, label) sample, in the order of `steps`: each a name with its arguments."""

    def __init__(self, framework: str, steps: Mapping[str, Mapping[str, Any] | None]) -> None:
        self._steps = []
        for name, arguments in steps.items():
            step = TRANSFORMS[checks.one_of(*TRANSFORMS)("a built-in transform's name", name)](**arguments or {})
            # One number is the shorter side in torchvision, and both sides in the other frameworks.
            keeps_ratio = name == "Resize" and framework in PYTORCH and isinstance((arguments or {})["size"], int)
            self._steps.append(partial(step, keeps_ratio=True) if keeps_ratio else step)

    def __call__(self, sample: tuple[Any, Any]) -> tuple[np.ndarray, Any]:
        image = np.asarray(sample[0])
        for step in self._steps:
            image = step(image)
        return np.array(image, order="C"), sample[1]


def resize(size: Size, interpolation: str = "bilinear") -> Callable[..., np.ndarray]:
    return partial(_resized, size=_sides(size), how=_resampling(interpolation))


def center_crop(size: Size) -> Transform:
    return partial(_cropped, size=_sides(size), is_random=False)


def random_crop(size: Size) -> Transform:
    return partial(_cropped, size=_sides(size), is_random=True)


def random_resized_crop(
    size: Size,
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
) -> Transform:
    for name, span in (("scale", scale), ("ratio", ratio)):
        if len(values := _numbers(name, span)) != 2 or not 0 < values[0] <= values[1]:
            raise checks.expected(name, "two rising numbers above 0", span)
    return partial(_random_part, scale=scale, ratio=ratio, finish=resize(size, interpolation))


def normalize(mean: Sequence[float] = (0.0,), std: Sequence[float] = (1.0,)) -> Transform:
    if not all(_numbers("std", std)):
        raise checks.expected("std", "numbers other than 0", std)
    means, deviations = (np.array(_numbers(*x), np.float32) for x in (("mean", mean), ("std", std)))
    return partial(_normalized, mean=means, std=deviations)


def transpose(perm: Sequence[int]) -> Transform:
    if sorted(checks.list_of(checks.whole(0))("perm", perm)) != [0, 1, 2]:
        raise checks.expected("perm", "0, 1 and 2 in some order", perm)
    return partial(np.transpose, axes=tuple(perm))


def cast(dtype: str = "float32") -> Transform:
    types = "float16", "float32", "float64", "uint8", "int8", "int32", "int64"
    return partial(np.asarray, dtype=checks.one_of(*types)("dtype", dtype))


def _sides(size: Size) -> tuple[int, int]:
    if len(sides := checks.list_of(checks.whole(1))("size", size)) > 2:
        raise checks.expected("size", "one number, or [height, width]", size)
    return sides[0], sides[-1]


def _resampling(name: str) -> Image.Resampling:
    return _RESAMPLING[checks.one_of(*_RESAMPLING)("interpolation", name)]


def _channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim != 3 or image.shape[-1] > 4:
        raise InputError(
            f"Expected an image of [height, width, channels], found {list(image.shape)}. "
            "Put resizes, crops and flips before ToTensor and Transpose."
        )
    return image


def _resized(image: np.ndarray, size: tuple[int, int], how: Image.Resampling, keeps_ratio: bool = False) -> np.ndarray:
    sides = _channels_last(image).shape[:2]
    height, width = (size[0] * side // min(sides) for side in sides) if keeps_ratio else size
    planes = np.moveaxis(image if image.dtype == np.uint8 else image.astype(np.float32), -1, 0)
    return np.stack([np.asarray(Image.fromarray(x).resize((width, height), how)) for x in planes], -1)


def _cropped(image: np.ndarray, size: tuple[int, int], is_random: bool) -> np.ndarray:
    spare = [side - wanted for side, wanted in zip(_channels_last(image).shape, size, strict=False)]
    if min(spare) < 0:
        raise InputError(f"Cannot crop {list(size)} from an image of {list(image.shape[:2])}. Put a Resize before it.")
    top, left = (random.randint(0, x) if is_random else round(x / 2) for x in spare)
    return image[top : top + size[0], left : left + size[1]]


def _random_part(image: np.ndarray, scale: Sequence[float], ratio: Sequence[float], finish: Transform) -> np.ndarray:
    height, width = _channels_last(image).shape[:2]
    for _ in range(_CROP_TRIES):
        area, shape = height * width * random.uniform(*scale), math.exp(random.uniform(*map(math.log, ratio)))
        size = round(math.sqrt(area / shape)), round(math.sqrt(area * shape))
        if 0 < size[0] <= height and 0 < size[1] <= width:
            return finish(_cropped(image, size, is_random=True))
    return finish(image)


def _flipped(image: np.ndarray, axis: int) -> np.ndarray:
    return np.flip(_channels_last(image), axis) if random.random() < 0.5 else image


def _rescaled(image: np.ndarray) -> np.ndarray:
    return image.astype(np.float32) / 255


def _as_tensor(image: np.ndarray) -> np.ndarray:
    return np.moveaxis(_rescaled(image) if image.dtype == np.uint8 else image, -1, 0)


def _normalized(image: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    channels = max(len(mean), len(std))
    if channels > 1 and channels not in (image.shape[0], image.shape[-1]):
        raise InputError(f"Normalize has {channels} channels, and the image has the shape {list(image.shape)}.")
    shape = (-1, 1, 1) if image.shape[0] == channels else (-1,)
    return (image.astype(np.float32) - mean.reshape(shape)) / std.reshape(shape)


TRANSFORMS: dict[str, Callable[..., Callable[..., np.ndarray]]] = {
    "Resize": resize,
    "CenterCrop": center_crop,
    "RandomCrop": random_crop,
    "RandomResizedCrop": random_resized_crop,
    "RandomHorizontalFlip": lambda: partial(_flipped, axis=1),
    "RandomVerticalFlip": lambda: partial(_flipped, axis=0),
    "Rescale": lambda: _rescaled,
    "ToTensor": lambda: _as_tensor,
    "ToArray": lambda: np.asarray,
    "Normalize": normalize,
    "Transpose": transpose,
    "Cast": cast,
}
