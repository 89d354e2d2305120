"""Pictures of label maps over their images: a volume's three planes, or one 2D image. They are BGR, for OpenCV."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import Window
from fedscan.data.images import to_8_bits
from fedscan.data.regions import Pixels, resized_labels
from fedscan.data.volumes.volume import Grid

Picture = NDArray[np.uint8]

# RGB. Okabe and Ito's colours, then Tol's, which colour-blind readers can tell apart. After these they repeat.
_COLOURS = (
    *((230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (204, 121, 167), (213, 94, 0), (0, 114, 178)),
    *((187, 204, 51), (255, 170, 187), (68, 187, 153), (170, 68, 153), (153, 221, 255), (238, 136, 102)),
)
_TRUTH_OPACITY, _LABEL_OPACITY = 0.4, 0.18
_HEIGHT, _WIDEST, _GAP = 260, 390, 4
_SAMPLES_AN_AXIS = 64
_AIR_HU = -1000
# With axes toward the left, the back and the feet: the one cut, those across and down, and the letters at the left,
# right, top and bottom.
_VIEWS = ((2, 0, 1, "RLAP"), (1, 0, 2, "RLSI"), (0, 1, 2, "APSI"))


def colour_of(value: int) -> tuple[int, int, int]:
    """A label's red, green and blue, the same in every picture."""
    return _COLOURS[(value - 1) % len(_COLOURS)]


def three_planes(
    image: NDArray[Any],
    grid: Grid,
    labels: NDArray[Any] | None = None,
    truth: NDArray[Any] | None = None,
    *,
    window: Window | None = None,
) -> Picture:
    """Axial, coronal and sagittal, as a radiologist sees them. An oblique scan is cut along its own nearest axes."""
    from nibabel import orientations

    turn = orientations.io_orientation(np.diag([-1, -1, -1, 1]) @ grid.affine)
    arrays: list[Any] = [
        None if item is None else orientations.apply_orientation(item, turn) for item in (image, labels, truth)
    ]
    extent_mm = (np.array(grid.spacing_mm) * grid.shape)[np.argsort(turn[:, 0])]
    cuts = _most_marked(arrays[2]) or _most_marked(arrays[1]) or [size // 2 for size in arrays[0].shape]
    window, panels = window or _robust_window(image), []
    for axis, across, down, letters in _VIEWS:
        scale = min(_HEIGHT / extent_mm[down], _WIDEST / extent_mm[across])
        size = max(1, round(extent_mm[across] * scale)), max(1, round(extent_mm[down] * scale))
        cut: list[Any] = [None if item is None else np.moveaxis(item, axis, 0)[cuts[axis]].T for item in arrays]
        method = cv2.INTER_AREA if size[0] < cut[0].shape[1] and size[1] < cut[0].shape[0] else cv2.INTER_LINEAR
        grey = cv2.resize(to_8_bits(np.clip(cut[0].astype(np.float32), *window), window), size, interpolation=method)
        maps = [None if item is None else resized_labels(item, size[::-1]) for item in cut[1:]]
        panels.append(_framed(_painted(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), *maps), letters))
    return np.ascontiguousarray(np.hstack(panels)[:, :-_GAP])


def label_overlay(image: Pixels, labels: NDArray[Any] | None, truth: NDArray[Any] | None = None) -> Picture:
    """For a grey or an RGB image, at its own size."""
    picture = cv2.cvtColor(to_8_bits(image), cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_RGB2BGR)
    return _painted(picture, labels, truth, weight=max(1, round(max(image.shape) / 250)))


def _most_marked(labels: NDArray[Any] | None) -> list[int] | None:
    """For each axis, the slice with the most marked."""
    if labels is None:
        return None
    counts = [np.zeros(size, int) for size in labels.shape]
    slowest = int(np.abs(labels.strides).argmax())
    first, second = (axis for axis in range(3) if axis != slowest)
    for index, values in enumerate(np.moveaxis(labels, slowest, 0)):
        if values.any():
            counts[slowest][index] = np.count_nonzero(values)
            counts[first] += np.count_nonzero(values, axis=1)
            counts[second] += np.count_nonzero(values, axis=0)
    peaks = [np.flatnonzero(count == count.max()) for count in counts]
    return [int(peak[len(peak) // 2]) for peak in peaks] if counts[0].any() else None


def _robust_window(image: NDArray[Any]) -> Window:
    """Of a sample, without the padding that fills most of some volumes."""
    sample = image[tuple(slice(None, None, -(-size // _SAMPLES_AN_AXIS)) for size in image.shape)].astype(np.float32)
    if np.mean(np.abs(sample - _AIR_HU) < 50) > 0.02:  # A CT, whose padding can lie far below its air.
        sample = np.maximum(sample, _AIR_HU)
    lowest = float(sample.min())
    if not (above := sample[sample > lowest]).size:
        return lowest, lowest + 1
    low, high = np.percentile(above, (0.5, 99.5)).tolist()
    return low if low < high else lowest, high


def _painted(
    picture: NDArray[Any], labels: NDArray[Any] | None, truth: NDArray[Any] | None, *, weight: int = 2
) -> Picture:
    filled, opacity = (labels, _LABEL_OPACITY) if truth is None else (truth, _TRUTH_OPACITY)
    if filled is not None:
        picture[filled > 0] = picture[filled > 0] * (1 - opacity) + _bgr(filled[filled > 0]) * opacity
    if labels is not None:  # Outlines lie just inside, so that two structures that touch each keep their own.
        values, kernel = labels.astype(np.float32), cv2.getStructuringElement(cv2.MORPH_CROSS, (2 * weight + 1,) * 2)
        is_edge = (cv2.morphologyEx(values, cv2.MORPH_GRADIENT, kernel) > 0) & (labels > 0)
        picture[is_edge] = _bgr(labels[is_edge])
    return picture


def _bgr(values: NDArray[Any]) -> NDArray[Any]:
    return np.take(_COLOURS, values.astype(int) - 1, axis=0, mode="wrap")[:, ::-1]


def _framed(picture: Picture, letters: str) -> Picture:
    height, width = picture.shape[:2]
    top, side = (_HEIGHT - height) // 2, max(0, (_HEIGHT // 4 - width) // 2)
    framed = np.pad(picture, [(top, _HEIGHT - height - top), (side, side), (0, 0)])
    right, middle = framed.shape[1], framed.shape[1] // 2 - 4
    places = (3, _HEIGHT // 2 + 4), (right - 12, _HEIGHT // 2 + 4), (middle, 13), (middle, _HEIGHT - 4)
    for letter, (x, y) in zip(letters, places, strict=True):
        for shadow, shade in ((1, 0), (0, 255)):
            cv2.putText(
                framed, letter, (x + shadow, y + shadow), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (shade,) * 3, 1, cv2.LINE_AA
            )
    return np.pad(framed, [(0, 0), (0, _GAP), (0, 0)], constant_values=255)
