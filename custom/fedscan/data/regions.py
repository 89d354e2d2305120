"""Boxes around lesions, and resizing."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.images import Mask, Pixels


class Box(NamedTuple):
    """In pixels, x across and y down. x1 and y1 lie just outside."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def grown(self, margin: int, shape: tuple[int, ...]) -> "Box":
        x0, y0, x1, y1 = self
        return Box(max(0, x0 - margin), max(0, y0 - margin), min(shape[1], x1 + margin), min(shape[0], y1 + margin))


def largest_lesion(mask: Mask) -> Box:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    x, y, width, height = cv2.boundingRect(max(contours, key=cv2.contourArea))
    return Box(x, y, x + width, y + height)


def resized(pixels: NDArray[Any], shape: tuple[int, ...]) -> Pixels:
    # Averaging over areas stops speckle from aliasing, but makes blocks when it enlarges.
    is_shrinking = shape[0] * shape[1] < pixels.shape[0] * pixels.shape[1]
    method = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    return np.asarray(
        cv2.resize(np.asarray(pixels, np.float32), (shape[1], shape[0]), interpolation=method), np.float32
    )
