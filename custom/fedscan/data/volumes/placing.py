"""Moves voxels from one grid to another, by where they are in the patient."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import UnusableFile
from fedscan.data.regions import Mask
from fedscan.data.volumes.volume import SAME_PLACE_VOXELS, Grid, Plane, Points

_TIE = 1e-4  # Places midway between two voxels all go the same way, whatever the rounding.


def place_labels(labels: NDArray[Any], own: Grid, grid: Grid) -> NDArray[Any]:
    """By nearest neighbour."""
    return _placed(labels, own, grid, is_linear=False, outside=0)


def place_image(values: NDArray[Any], own: Grid, grid: Grid) -> NDArray[Any]:
    """Linearly. What the image does not cover gets its lowest value."""
    return _placed(values, own, grid, is_linear=True, outside=values.min())


def place_slice(marked: Mask, own: Plane, plane: Plane, shape: tuple[int, ...]) -> Mask:
    """From one plane to a parallel one, which may be cropped, flipped or of another resolution."""
    to_own = np.linalg.pinv(own[1:].T) @ np.stack([plane[1], plane[2], plane[0] - own[0]], axis=1)
    if marked.shape == shape and (np.abs(to_own - np.eye(2, 3)) @ (*shape, 1)).max() < 0.5 - _TIE:
        return marked
    to_own[:, 2] += _TIE
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(np.ascontiguousarray(marked.T, np.uint8), to_own, shape, flags=flags).T > 0


def overlaps(own: Grid, grid: Grid) -> bool:
    """Judged on a lattice of points in each, since either may be much the smaller."""
    lattice = np.mgrid[0:1:17j, 0:1:17j, 0:1:17j].reshape(3, -1).T
    pairs = ((own, grid), (grid, own))
    return any(second.holds(first.places(lattice * first.corners[-1])).any() for first, second in pairs)


def marked_places(labels: NDArray[Any], own: Grid) -> Iterable[Points]:
    for z in range(own.shape[2]):
        x, y = np.nonzero(labels[..., z])
        yield own.places(np.column_stack([x, y, np.full(len(x), z)]))


def check_inside(path: Path, marked: Iterable[Points], grid: Grid) -> bool:
    """Whether all of it is. A mask that is mostly outside is refused."""
    inside = total = 0
    for places in marked:
        inside, total = inside + int(grid.holds(places).sum()), total + len(places)
    if inside < total / 2:
        fix = "Check that it belongs to this image, and export it again with the image's origin and orientation."
        raise UnusableFile(path, "mask lies outside its image", fix, f"{1 - inside / total:.0%} of what it marks")
    return inside == total


def _placed(values: NDArray[Any], own: Grid, grid: Grid, *, is_linear: bool, outside: float) -> NDArray[Any]:
    if own.matches(grid):
        return values
    to_own = (np.linalg.inv(own.affine) @ grid.affine)[:3]
    turn, shift = np.rint(to_own[:, :3]).astype(int), np.floor(to_own[:, 3] + 0.5 + _TIE).astype(int)
    error = np.abs(to_own[:, :3] - turn) @ grid.shape + np.abs(to_own[:, 3] - shift) * is_linear
    is_copy = np.array_equal(turn @ turn.T, np.eye(3)) and error.max() < SAME_PLACE_VOXELS
    placed = np.full(grid.shape, outside, np.float32 if is_linear and not is_copy else values.dtype, order="F")
    if is_copy:
        _copy(values, turn, shift, placed)
    else:
        edges = own.corners + np.where(own.corners > 0, 0.5, -0.5)
        reach = grid.indices(own.places(np.vstack([edges, own.corners + 0.5])))
        low, high = (np.clip(ends, 0, grid.shape).astype(int) for ends in (reach.min(0), reach.max(0) + 1))
        _interpolate(values, to_own, placed, low, high, order=int(is_linear))
    return placed


def _copy(values: NDArray[Any], turn: NDArray[Any], shift: NDArray[Any], placed: NDArray[Any]) -> None:
    """For grids that differ only by flips, exchanged axes and whole voxels."""
    order = np.abs(turn).argmax(axis=0)
    values, source, target = values.transpose(order), [], []
    for axis, (start, size) in enumerate(zip(shift[order], values.shape, strict=True)):
        if turn[order[axis], axis] < 0:
            values, start = np.flip(values, axis), size - 1 - start
        first, last = max(0, -start), min(placed.shape[axis], size - start)
        if first >= last:
            return
        source.append(slice(first + start, last + start))
        target.append(slice(first, last))
    placed[tuple(target)] = values[tuple(source)]


def _interpolate(
    values: NDArray[Any], to_own: Points, placed: NDArray[Any], low: NDArray[Any], high: NDArray[Any], *, order: int
) -> None:
    from scipy import ndimage

    y, x = np.mgrid[low[1] : high[1], low[0] : high[0]]
    first = np.tensordot(to_own[:, [0, 1, 3]], [x, y, np.ones_like(x)], 1) + _TIE * (order == 0)
    ends = np.reshape(values.shape, (3, 1, 1)) - 0.5
    for z in range(low[2], high[2]):
        indices = first + z * to_own[:, 2, None, None]
        sampled = ndimage.map_coordinates(values, indices, placed.dtype, order=order, mode="nearest")
        is_inside = ((indices >= -0.5) & (indices < ends)).all(axis=0)
        np.copyto(placed[low[0] : high[0], low[1] : high[1], z].T, sampled, where=is_inside)
