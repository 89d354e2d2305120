"""Pictures of images with their outlines."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.images import to_8_bits
from fedscan.data.regions import Box, Mask, Pixels

# Blue, green, red. The first two stay apart for colour-blind readers.
_TRUTH, _PREDICTION = (255, 200, 60), (30, 160, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_SALIENCY = np.array([(0, 0, 0), (0, 90, 160), (0, 165, 255), (0, 0, 255), (255, 255, 255)], np.uint8)


def overlay(image: Pixels, marked: Mask, truth: Mask | None = None, weight: int = 2) -> NDArray[np.uint8]:
    picture = _canvas(image)
    for mask, colour in ((truth, _TRUTH), (marked, _PREDICTION)):
        if mask is not None:
            contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(picture, contours, -1, colour, max(weight, max(image.shape) // 250))
    return picture


def with_heat(image: Pixels, heat: Pixels) -> NDArray[np.uint8]:
    """`heat` runs from 0 to 1, at any size."""
    levels = cv2.resize(to_8_bits(heat, (0, 1)), image.shape[1::-1])
    blend = cv2.addWeighted(_canvas(image), 0.6, cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), 0.5, 0)
    return np.asarray(blend, np.uint8)


def with_boxes(image: Pixels, found: Iterable[tuple[Box, str]], truth: Iterable[Box] = ()) -> NDArray[np.uint8]:
    picture, weight = _canvas(image), max(1, max(image.shape) // 300)
    for box in truth:
        cv2.rectangle(picture, box[:2], box[2:], _TRUTH, weight + 1)
    for box, caption in found:
        cv2.rectangle(picture, box[:2], box[2:], _PREDICTION, weight + 1)
        (width, height), below = cv2.getTextSize(caption, _FONT, 0.4 * weight, weight)
        left, bottom = max(0, min(box.x0, image.shape[1] - width)), max(height + below, box.y0)
        cv2.rectangle(picture, (left, bottom - height - below), (left + width, bottom), _PREDICTION, cv2.FILLED)
        cv2.putText(picture, caption, (left, bottom - below), _FONT, 0.4 * weight, (0, 0, 0), weight, cv2.LINE_AA)
    return picture


def grid(pictures: NDArray[np.uint8], columns: int) -> NDArray[np.uint8]:
    """The count must fill the rows."""
    framed = np.pad(pictures, [(0, 0), (1, 1), (1, 1), *[(0, 0)] * (pictures.ndim - 3)], constant_values=255)
    return np.vstack([np.hstack(list(framed[start : start + columns])) for start in range(0, len(framed), columns)])


def saliency_picture(levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return _SALIENCY[levels]


def png(picture: NDArray[Any], longest_side: int | None = None) -> bytes:
    if longest_side and (factor := longest_side / max(picture.shape[:2])) < 1:
        picture = cv2.resize(picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".png", picture)[1].tobytes()


def shown_channels(image: Pixels) -> Pixels:
    """Grey or colour. Of any other number of channels, the first."""
    return image if image.ndim == 2 or image.shape[2] == 3 else image[..., 0]


def _canvas(image: Pixels) -> NDArray[np.uint8]:
    image = shown_channels(image)
    return np.asarray(
        cv2.cvtColor(to_8_bits(image), cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_RGB2BGR), np.uint8
    )
