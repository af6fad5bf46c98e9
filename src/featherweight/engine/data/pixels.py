"""Resizes and normalizes pictures for a model that does not say how, such as an ONNX file."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, Signature, TensorSpec
from featherweight.engine.data.fitting import listing
from featherweight.engine.data.layout import layout_of
from featherweight.engine.data.reading import ImageOptions

_FILTER = Image.Resampling.BILINEAR
_OTHERWISE = "Pass an .npz file of preprocessed arrays as the data."


class PixelEncoder:
    """An `ImageEncoder`. It takes from the model's input whatever that declares, and the rest from the options."""

    def __init__(self, signature: Signature, options: ImageOptions, source: str) -> None:
        if len(signature.inputs) != 1:
            raise InputError(f"Found images in {source}, but the model takes {listing(signature.inputs)}. {_OTHERWISE}")
        self._spec, self._options = signature.inputs[0], options
        channels, *declared = self._axes(source)
        if channels not in (None, 1, 3) or (options.color and channels == (3 if options.color == "grey" else 1)):
            given = f"--color {options.color}" if options.color else "an image, which has 1 or 3 channels"
            raise InputError(f"The model takes {self._spec}, which does not fit {given}.")
        self._is_grey = channels == 1 or options.color == "grey"
        if options.size and any(fixed not in (None, x) for fixed, x in zip(declared, options.size, strict=True)):
            height, width = options.size
            raise InputError(f"The model takes {self._spec}, but --image-size is {height}x{width} (height first).")
        self._height: int | None = (options.size or declared)[0]
        self._width: int | None = (options.size or declared)[1]
        limits.IMAGE_PIXELS.check((self._height or 1) * (self._width or 1), "The size of the model's images")
        self._check_resize()
        self._check_scaling(source)

    def _axes(self, source: str) -> tuple[int | None, ...]:
        """The channels, the height and the width, where the model fixes them."""
        spec, size = self._spec, self._options.size
        fixed = [x if isinstance(x, int) else None for x in (("?",) * 4 if spec.shape is None else spec.shape)[1:]]
        self._layout = self._options.layout or layout_of(spec.shape)
        if len(fixed) == 3:
            if self._layout is None:
                raise InputError(f"The model takes {spec}, which does not show its channels. Pass --layout nchw|nhwc.")
            return tuple(fixed if self._layout == "nchw" else (fixed[2], *fixed[:2]))
        is_flat = len(fixed) == 1 and size is not None and fixed[0] == size[0] * size[1]
        if is_flat or (len(fixed) == 2 and spec.dtype.kind in "fu"):
            return (1, None, None) if is_flat else (1, *fixed)
        raise InputError(
            f"Found images in {source}, but the model takes {spec}. If that is a flat grey image, give its "
            f"--image-size. {_OTHERWISE}"
        )

    def _check_resize(self) -> None:
        resize, sides = self._options.resize, (self._height, self._width)
        if resize is not None and None in sides:
            raise InputError(f"--resize needs --image-size, since the model takes {self._spec}.")
        if isinstance(resize, int) and resize < (longest := max(side or 0 for side in sides)):
            raise InputError(f"--resize {resize} leaves too little to crop {longest} pixels from. Raise it.")

    def _check_scaling(self, source: str) -> None:
        mean, std = self._options.mean, self._options.std
        if self._spec.dtype.kind in "iu":
            if mean is not None:
                raise InputError(f"The model takes raw pixels ({self._spec}). Leave out --mean and --std.")
        elif mean is None or std is None:
            raise InputError(
                f"Found images in {source}, but the model ({self._spec}) does not say how to scale them. Give the "
                "--mean and --std that it was trained with: --mean 0 --std 1 for pixels from 0 to 1, or "
                "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 for most ImageNet models."
            )
        elif self._is_grey and max(len(mean), len(std)) > 1:
            raise InputError(f"The model takes grey images ({self._spec}), so --mean and --std take one number each.")

    def __str__(self) -> str:
        color = "grey" if self._is_grey else (self._options.color or "rgb").upper()
        if self._height is None and self._width is None:
            return f"{color}, each at its own size"
        if self._height is None or self._width is None:
            return f"{color}, scaled to a {'height' if self._height else 'width'} of {self._height or self._width}"
        resize = self._options.resize or "crop"
        ways = {"crop": "scaled and cropped", "stretch": "stretched", "pad": "scaled and padded"}
        way = f"scaled to a shorter side of {resize} and cropped" if isinstance(resize, int) else ways[resize]
        return f"{color}, {way} to {self._height}x{self._width}"

    def __call__(self, images: Sequence[Image.Image]) -> Arrays:
        rows = [self._row(image) for image in images]
        if len({row.shape for row in rows}) > 1:
            raise InputError("Images of different sizes cannot share a batch. Give --image-size, or use --batch 1.")
        return {self._spec.name: np.stack(rows)}

    def _row(self, image: Image.Image) -> np.ndarray:
        pixels = np.atleast_3d(np.asarray(self._sized(image.convert("L" if self._is_grey else "RGB"))))
        if self._options.color == "bgr":
            pixels = pixels[..., ::-1]
        if self._options.mean is not None:
            pixels = (pixels - np.array(self._options.mean, np.float32)) / np.array(self._options.std, np.float32)
        return _shaped(pixels, self._spec, channels_first=self._layout == "nchw")

    def _sized(self, image: Image.Image) -> Image.Image:
        height, width, resize = self._height, self._width, self._options.resize or "crop"
        if height is None or width is None:
            scale = height / image.height if height else width / image.width if width else 1
            return image.resize(_scaled(image, scale), _FILTER)
        if resize == "stretch":
            return image.resize((width, height), _FILTER)
        if resize == "pad":
            fitted = image.resize(_scaled(image, min(width / image.width, height / image.height)), _FILTER)
            canvas = Image.new(image.mode, (width, height))
            canvas.paste(fitted, ((width - fitted.width) // 2, (height - fitted.height) // 2))
            return canvas
        scale = max(width / image.width, height / image.height) if resize == "crop" else resize / min(image.size)
        return _centre(image, scale, width, height)


def _scaled(image: Image.Image, scale: float) -> tuple[int, int]:
    return max(round(image.width * scale), 1), max(round(image.height * scale), 1)


def _centre(image: Image.Image, scale: float, width: int, height: int) -> Image.Image:
    """As scaling and then cropping would give it, without making the part that is cut off."""
    wide, high = (int(side * scale + 1e-6) for side in image.size)
    left, top = round((wide - width) / 2), round((high - height) / 2)
    box = [edge * image.width / wide for edge in (left, left + width)]
    rows = [edge * image.height / high for edge in (top, top + height)]
    return image.resize((width, height), _FILTER, (box[0], rows[0], box[1], rows[1]))


def _shaped(pixels: np.ndarray, spec: TensorSpec, *, channels_first: bool) -> np.ndarray:
    rank = 4 if spec.shape is None else len(spec.shape)
    if rank < 4:
        return pixels[..., 0] if rank == 3 else pixels.ravel()
    return pixels.transpose(2, 0, 1) if channels_first else pixels
