"""Masks from marked regions, boxes from masks, and resizing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import Region
from fedscan.data.formats.source import MAX_PIXELS

Pixels = NDArray[np.float32]
Mask = NDArray[np.bool_]


class Box(NamedTuple):
    """In pixels, x across and y down. x1 and y1 lie just outside."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    @property
    def area(self) -> int:
        return (self.x1 - self.x0) * (self.y1 - self.y0)

    def grown(self, margin: int, shape: tuple[int, ...]) -> Box:
        x0, y0, x1, y1 = self
        return Box(max(0, x0 - margin), max(0, y0 - margin), min(shape[1], x1 + margin), min(shape[0], y1 + margin))


def lesion_boxes(mask: Mask) -> list[Box]:
    """One for each separate lesion, the largest first."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = map(cv2.boundingRect, sorted(contours, key=cv2.contourArea, reverse=True))
    return [Box(x, y, x + width, y + height) for x, y, width, height in rectangles]


def draw_regions(regions: Sequence[Region], shape: tuple[int, ...]) -> Mask:
    canvas = np.zeros(shape, np.uint8)
    for region in regions:
        exact = [np.clip(part, -(2**15), 2**15) for part in region.parts]
        if region.shape == "box":
            x0, y0, x1, y1 = np.ceil(exact[0] - 0.5).astype(int).tolist()
            cv2.rectangle(canvas, (x0, y0), (max(x0, x1 - 1), max(y0, y1 - 1)), 1, cv2.FILLED)
        elif region.shape == "circle":
            x, y, radius = np.rint(exact[0]).astype(int).tolist()
            cv2.circle(canvas, (x, y), radius, 1, cv2.FILLED)
        elif region.shape == "outline":
            cv2.fillPoly(canvas, [np.rint(part).astype(np.int32).reshape(-1, 2) for part in exact], 1)
        else:
            for part in exact:
                inside = np.zeros(shape, bool)
                flip_inside(inside.T, *(part.reshape(-1, 2) - 0.5).T)
                canvas |= inside
    return canvas.view(bool)


def flip_inside(canvas: Mask, x: NDArray[Any], y: NDArray[Any]) -> None:
    """Flips each pixel of an (X, Y) canvas whose centre is inside a polygon, so that one within another is a hole."""
    rows = np.ceil(y).clip(0, canvas.shape[1]).astype(int)
    first, counts = np.minimum(rows, np.roll(rows, -1)), np.abs(rows - np.roll(rows, -1))
    if not counts.any():
        return
    edge = np.repeat(np.arange(len(x)), counts)
    row, end = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge], (edge + 1) % len(x)
    crossing = x[edge] + (row - y[edge]) * (x[end] - x[edge]) / (y[end] - y[edge])
    column = np.ceil(crossing).clip(0, canvas.shape[0]).astype(int)
    flips = np.zeros((np.ptp(column) + 1, np.ptp(row) + 1), bool)
    np.logical_xor.at(flips, (column - column.min(), row - row.min()), True)
    canvas[column.min() : column.max(), row.min() : row.max() + 1] ^= np.logical_xor.accumulate(flips)[:-1]


def from_run_lengths(lengths: Sequence[float], shape: tuple[int, int]) -> Mask:
    """Row by row, and background first."""
    if sum(lengths) != shape[0] * shape[1] or sum(lengths) > MAX_PIXELS:
        raise ValueError("a mask's run lengths do not add up to its size")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, np.array(lengths, int)).reshape(shape)


def outline_of(mask: Mask, label: str, offset: tuple[int, ...] = (0, 0)) -> Region:
    """The region that draws exactly this mask, with its first pixel at the offset."""
    contours, _ = cv2.findContours(
        mask.astype(np.uint8, order="C"), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset
    )
    return Region("outline", tuple(tuple(contour.ravel().tolist()) for contour in contours), label)


def resized(pixels: NDArray[Any], shape: tuple[int, ...]) -> Pixels:
    # Averaging over areas stops speckle from aliasing, but makes blocks when it enlarges.
    is_shrinking = shape[0] * shape[1] < pixels.shape[0] * pixels.shape[1]
    method = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    return np.asarray(
        cv2.resize(np.asarray(pixels, np.float32), (shape[1], shape[0]), interpolation=method), np.float32
    )


def resized_labels(labels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return cv2.resize(labels.astype(np.int32), (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)
