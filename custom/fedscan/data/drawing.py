"""Pictures of images with their outlines."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.images import to_8_bits
from fedscan.data.regions import Mask, Pixels

# Blue, green, red. The first two stay apart for colour-blind readers.
_TRUTH, _PREDICTION = (255, 200, 60), (30, 160, 255)
_SALIENCY = np.array([(0, 0, 0), (0, 90, 160), (0, 165, 255), (0, 0, 255), (255, 255, 255)], np.uint8)


def overlay(image: Pixels, marked: Mask, truth: Mask | None = None) -> NDArray[np.uint8]:
    picture = np.repeat(to_8_bits(image)[..., None], 3, axis=2)
    for mask, colour in ((truth, _TRUTH), (marked, _PREDICTION)):
        if mask is not None:
            contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(picture, contours, -1, colour, max(2, max(image.shape) // 250))
    return picture


def saliency_picture(levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return _SALIENCY[levels]


def png(picture: NDArray[Any], longest_side: int | None = None) -> bytes:
    if longest_side and (factor := longest_side / max(picture.shape[:2])) < 1:
        picture = cv2.resize(picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".png", picture)[1].tobytes()
