"""PNG, JPEG, TIFF, BMP and PGM, at their full depth and turned as their EXIF data says."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from fedscan.data.case import Window
from fedscan.data.formats.source import Picture, Source, shows_colour, to_grey, windowed

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM")
Image.MAX_IMAGE_PIXELS = None  # Our own limit is lower, and names the size.


class OrdinaryImage(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with Image.open(path, formats=_FORMATS) as image:
            self.frames = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            self._declare(path, image.height, image.width, self.frames)
            if image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4:  # A quarter turn.
                self.shape = image.width, image.height
            self.is_lossy, self.has_colours = image.format == "JPEG", not _is_grey(image)
            # Pillow keeps only 8 bits of each colour, and reads a 12-bit PGM one pixel at a time.
            is_deep_colour = image.mode.startswith("RGB") and ";16" in str(image.tile) and self.frames == 1
            self._needs_opencv = is_deep_colour or image.tile[0].codec_name == "ppm"

    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture:
        if self._needs_opencv:
            flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
            if (values := cv2.imdecode(np.fromfile(self._path, np.uint8), flags)) is None:
                raise ValueError("its pixels are damaged or cut short")
            if values.ndim == 2:
                return windowed(values, window)
            rgb = values[..., 2::-1]
            return replace(windowed(rgb if colour else to_grey(rgb), window), is_colour=shows_colour(rgb))
        image = self._decode(frame)
        small = None if _is_grey(image) else image.resize((16, 16), Image.Resampling.NEAREST).convert("RGB")
        if not _is_grey(image) or image.mode == "1":
            image = image.convert("RGB" if colour and image.mode != "1" else "L")
        picture = windowed(np.asarray(image), window)
        return replace(picture, is_colour=True) if small and shows_colour(np.asarray(small)) else picture

    def read_mask(self, image: Source, frame: int) -> NDArray[Any]:
        mask = self._decode(frame)
        if _is_grey(mask):
            return np.asarray(mask)
        red, green, blue, alpha = cv2.split(np.asarray(mask.convert("RGBA")))
        return cv2.multiply(cv2.max(cv2.max(red, green), blue), alpha, scale=1 / 255)

    def read_classes(self, frame: int, marked: NDArray[np.bool_]) -> tuple[NDArray[Any], dict[int, str]]:
        mask = self._decode(frame)
        if mask.mode == "P" and (indices := np.asarray(mask))[marked].all():
            return indices * marked, {}
        red, green, blue = np.asarray(mask.convert("RGB"), np.uint32).transpose(2, 0, 1) * marked
        if (red == green).all() and (red == blue).all():
            return red, {}
        values = red << 16 | green << 8 | blue
        return values, {value: f"#{value:06x}" for value in np.unique(values[marked]).tolist()}

    def _decode(self, frame: int) -> Image.Image:
        with Image.open(self._path, formats=_FORMATS) as image:
            image.seek(frame)
            if frame:  # A TIFF's pages each have a size.
                self._declare(self._path, image.height, image.width)
            ImageOps.exif_transpose(image, in_place=True)  # It also loads the pixels.
            return image


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L") or image.mode.startswith(("I", "F"))
