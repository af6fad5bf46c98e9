"""Image files, as a viewer shows them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.fitting import fit_encoded
from featherweight.engine.data.readers.request import Request

# HEIC needs a Pillow plug-in. It is listed so that such photos give an error instead of going missing.
SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".jfif", ".jpe", ".jp2", ".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)


class ImageRows:
    def __init__(self, folder: Path, files: Sequence[str], request: Request) -> None:
        self._folder, self._files, self._signature = folder.resolve(), files, request.signature
        self._encode = request.image_encoder(str(folder))
        self.labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self._files)

    def read(self, indices: Sequence[int]) -> Arrays:
        images = [load_image(self._folder / self._files[index]) for index in indices]
        return fit_encoded(self._encode(images), self._signature, "the image processor's output")

    def describe(self, index: int) -> str:
        return self._files[index]


def upright_rgb(image: Image.Image) -> Image.Image:
    # Pillow would clip deeper pixels to white. It reads those of these two formats as 32 bits, of which 16 are used.
    is_deep = image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))
    if image.mode in ("I", "F") and not is_deep:
        raise InputError("Its pixels have 32 bits, so their range is unknown.")
    image = ImageOps.exif_transpose(image) or image
    if is_deep:
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # or Pillow warns
    return image.convert("RGB")


def load_image(path: Path) -> Image.Image:
    # Pillow goes by the content, and would run PostScript that is named like a photo.
    formats = sorted({name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES})
    try:
        # Given a path, it maps a grey TIFF file into memory, and scrambles one that is turned on its side.
        with path.open("rb") as file, Image.open(file, formats=formats) as image:
            limits.IMAGE_PIXELS.check(image.width * image.height, "It")
            limits.IMAGE_ASPECT.check(max(image.size) / min(image.size), "It")
            return upright_rgb(image)
    except InputError as error:
        raise InputError(f"Cannot read the image {path}. {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # the decoders' errors share no base class
        if isinstance(error, Image.DecompressionBombError):  # Pillow's own limit is above ours, unless it was changed
            limits.IMAGE_PIXELS.check(2 * (Image.MAX_IMAGE_PIXELS or 0), f"The image {path}")
        reason = "cannot identify its format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"Cannot read the image {path} ({reason}). Remove it, or save it as JPEG or PNG.") from error
