"""Patches for transfer learning: a square around a mammogram's lesion, or a square of its tissue if it has none."""

import cv2
import numpy as np

from fedscan.data.regions import Box, Pixels

_CONTEXT = 1.2  # A lesion larger than the patch still gets some surroundings.
_BORDER = 0.07  # Scanned films have white edges and labels.


def patch_around(lesion: Box, size: int, shape: tuple[int, ...]) -> Box:
    side = max(size, round(_CONTEXT * max(lesion.x1 - lesion.x0, lesion.y1 - lesion.y0)))
    x0, y0 = (
        max(0, min((low + high - side) // 2, limit - side))
        for low, high, limit in ((lesion.x0, lesion.x1, shape[1]), (lesion.y0, lesion.y1, shape[0]))
    )
    return Box(x0, y0, min(shape[1], x0 + side), min(shape[0], y0 + side))


def patch_of_tissue(image: Pixels, size: int) -> Box:
    """Where the image is brightest over a patch's area, away from its border."""
    step = max(1, size // 16)
    brightness = cv2.blur(image[::step, ::step], (16, 16))
    top, left = (int(_BORDER * side) for side in brightness.shape)
    inner = brightness[top : len(brightness) - top, left : brightness.shape[1] - left]
    row, column = np.unravel_index(inner.argmax(), inner.shape)
    x, y = int(column + left) * step, int(row + top) * step
    return patch_around(Box(x, y, x, y), size, image.shape)
