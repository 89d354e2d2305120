"""The picture formats that Pillow reads, at their full depth and turned as their EXIF data says."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps

from fedscan.data.case import Window
from fedscan.data.formats.source import Palette, Picture, Source, shows_colour, to_grey, windowed

# Pillow's other formats hold icons, or need another program.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "GIF", "WEBP", "JPEG2000", "AVIF", "DIB", "PCX", "PSD", "QOI", "SGI")
_FORMATS_BY_SUFFIX = {".tga": ("TGA",), ".ras": ("SUN",), ".xbm": ("XBM",), ".xpm": ("XPM",), ".dds": ("DDS",)}
SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".bmp", ".dib", ".gif", ".webp"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".pfm", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".avif", ".pcx", ".psd"),
    *(".qoi", ".sgi", ".rgb", *_FORMATS_BY_SUFFIX),
)
Image.MAX_IMAGE_PIXELS = None  # Our own limit is lower, and names the size.


class OrdinaryImage(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as image:
            self.frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO adds a preview.
            self._declare(path, image.height, image.width, self.frames)
            if (
                image.format in ("JPEG", "MPO", "WEBP") and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            ):  # A quarter turn.
                self.shape = image.width, image.height
            self.is_lossy, self._has_palette = image.format in ("JPEG", "MPO"), image.mode == "P"
            # Pillow keeps only 8 bits of each colour, and reads a 12-bit PGM one pixel at a time.
            is_deep_colour = image.mode.startswith("RGB") and ";16" in str(image.tile) and self.frames == 1
            self._needs_opencv = is_deep_colour or any(tile.codec_name == "ppm" for tile in image.tile)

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
        *colours, alpha = cv2.split(np.asarray(mask.convert("RGBA")))
        if alpha.min() < 255:
            colours = [cv2.multiply(colour, alpha, scale=1 / 255) for colour in colours]
            if not alpha.min() and not any(colour.any() for colour in colours):  # It is drawn in black.
                return alpha
        is_grey = all(np.array_equal(colours[0], colour) for colour in colours[1:])
        return colours[0] if is_grey else cv2.merge(colours)

    def read_palette(self, frame: int) -> Palette | None:
        if not self._has_palette:
            return None
        mask, colours = self._decode(frame), np.zeros((256, 3), np.uint8)
        listed = np.reshape(mask.getpalette() or [], (-1, 3))
        colours[: len(listed)], indices = listed, np.asarray(mask)
        # Where black comes later than another colour, a program chose the order.
        is_reordered = indices.ndim == 3 or (colours[0].any() and not colours.max(axis=1)[indices].all())
        return None if is_reordered else Palette(indices, colours)

    def _open(self) -> ImageFile.ImageFile:
        return Image.open(self._path, formats=_FORMATS_BY_SUFFIX.get(self._path.suffix.lower(), _FORMATS))

    def _decode(self, frame: int) -> Image.Image:
        with self._open() as image:
            if frame:  # A TIFF's pages each have a size.
                image.seek(image.tell() + frame)
                self._declare(self._path, image.height, image.width)
            ImageOps.exif_transpose(image, in_place=True)  # It also loads the pixels.
            return image


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L") or image.mode.startswith(("I", "F"))
