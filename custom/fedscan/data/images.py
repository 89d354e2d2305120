"""The one reader of images and masks. Arrays are always rows, then columns."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fedscan.data.case import Finding
from fedscan.errors import DataError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm")
MAX_PIXELS = 80_000_000  # Three times a full-size mammogram.
_MOST_MASK_CLASSES = 8

Pixels = NDArray[np.float32]
Mask = NDArray[np.bool_]


class UnusableFile(DataError):
    """Carries a finding, so that one bad file costs one case and not the dataset."""

    def __init__(self, file: Path, cause: str, fix: str, detail: str = "") -> None:
        self.finding = Finding(file=file, cause=cause, fix=fix, detail=detail)
        super().__init__(str(self.finding))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image(path: Path) -> Pixels:
    """Grey values at the file's full depth."""
    picture = _decode(path)
    pixels = np.asarray(picture if _is_deep(picture) else picture.convert("L"), np.float32)
    if not np.isfinite(pixels).all():
        raise UnusableFile(path, "holds values that are not numbers", "Export the image again.")
    return pixels


def read_masks(paths: Sequence[Path], shape: tuple[int, ...]) -> Mask:
    """Everything that any of the masks marks, in any colour."""
    marked = np.zeros(shape, bool)
    for path in paths:
        mask = _read_mask(path)
        if mask.shape != shape:
            sizes = f"mask {mask.shape[1]}×{mask.shape[0]}, image {shape[1]}×{shape[0]}"
            raise UnusableFile(path, "mask is not the size of its image", "Export both at one size.", sizes)
        marked |= mask
    return marked


def to_8_bits(pixels: Pixels) -> NDArray[np.uint8]:
    low, high = float(pixels.min()), float(pixels.max())
    return np.rint((pixels - low) * (255 / (high - low or 1))).astype(np.uint8)


def _read_mask(path: Path) -> Mask:
    picture = _decode(path)
    if _is_deep(picture) or picture.mode in ("1", "L"):
        strength = np.asarray(picture).astype(np.float32)
    else:
        red, green, blue, alpha = (np.asarray(band) for band in picture.convert("RGBA").split())
        strength = np.maximum(np.maximum(red, green), blue) * (alpha / np.float32(255))
    # A few distinct values are class numbers. Many are a soft edge or compression noise.
    is_soft = len(np.unique(strength[strength > 0])) > _MOST_MASK_CLASSES
    return strength > (strength.max() / 2 if is_soft else 0)


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def _decode(path: Path) -> Image.Image:
    too_large = UnusableFile(path, f"has more than {MAX_PIXELS:,} pixels", "Export it at a smaller size.")
    try:
        with Image.open(path) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            return ImageOps.exif_transpose(picture)
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise UnusableFile(path, "file is missing", "Restore it, or correct its name where it is listed.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UnusableFile(path, "cannot be read as an image", "Copy or export it again.", str(error)) from None
