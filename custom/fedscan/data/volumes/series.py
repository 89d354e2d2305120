"""A DICOM series, or an enhanced multi-frame image, assembled by where each slice lies."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from fedscan.data.case import UnusableFile
from fedscan.data.formats.dicom import (
    NOT_IN_SUV,
    frame_values,
    frames_in,
    is_inverted,
    of_frame,
    plane_of,
    read_dataset,
    to_suv,
)
from fedscan.data.formats.suv import scan_start
from fedscan.data.images import as_issue
from fedscan.data.volumes.volume import LPS_TO_RAS, Grid, Plane, Volume, normal_of
from fedscan.data.volumes.voxels import check_size, stack_image

INTERPOLATED = "slices are missing or unevenly spaced, and were interpolated"
_DUPLICATES = "repeated slices were dropped"
_TILTED = "the gantry was tilted, so the grid is sheared"
_INVERTED = "stored with low values as white, and was inverted"
_NO_SPACING = "gives no pixel spacing, so 1 mm was taken"
_AS_SLICES = "set `slices: true` in the study to use each slice by itself."

_SAME_PLACE_MM = 0.01
_ON_GRID = 0.05  # Of the step between slices. Scanners round their positions.
_UNEVEN, _WIDEST_GAP = 0.2, 3.2  # Likewise. The widest is two slices missing in a row.
_MOST_UNEVEN = 0.1  # Of all the gaps.
_MOST_DRIFT_PIXELS = 0.5


class _Slice(NamedTuple):
    file: Path
    frame: int
    header: Dataset
    plane: Plane


def ras_plane(dataset: Dataset, frame: int) -> Plane | None:
    plane = plane_of(dataset, frame)
    return None if plane is None else plane * LPS_TO_RAS


def headers_of(volume: Volume) -> dict[Path, Dataset]:
    return {file: read_dataset(file, header_only=True) for file in dict.fromkeys(file for file, _ in volume.slices)}


def is_stack(path: Path) -> bool:
    """Whether one file's frames lie in several places."""
    header = read_dataset(path, header_only=True)
    if header.get("Modality") == "SEG" or "PerFrameFunctionalGroupsSequence" not in header:
        return False
    planes = [ras_plane(header, frame) for frame in range(len(header.PerFrameFunctionalGroupsSequence))]
    heights = [plane[0] @ normal_of(plane) for plane in planes if plane is not None]
    return len(heights) == len(planes) > 1 and bool(np.ptp(heights) > _SAME_PLACE_MM)


def read_series(files: Sequence[Path]) -> Volume:
    listed = _listed(files)
    first, read_file = listed[0], lru_cache(maxsize=1)(read_dataset)
    modality, normal = str(first.header.get("Modality") or ""), normal_of(first.plane)
    factors = _suv_factors(listed) if modality == "PT" else {}

    def decode(item: _Slice) -> NDArray[Any]:
        with as_issue(item.file):
            values = frame_values(read_file(item.file), item.frame).swapaxes(0, 1)
        return values * factors[item.file, item.frame] if factors else values

    slices = _distinct(sorted(listed, key=lambda item: item.plane[0] @ normal), decode)
    grid, sources, caveats = _grid_of(slices)
    is_colour = first.header.get("SamplesPerPixel", 1) > 1 or first.header.PhotometricInterpretation == "PALETTE COLOR"
    check_size(first.file, (*grid.shape, 3 if is_colour else 1))
    channels = [
        stack_image(first.file, grid.shape, (values[..., colour] for values in _sampled(slices, sources, decode)))
        for colour in (range(3) if is_colour else [slice(None)])
    ]
    # Hounsfield units and SUV mean the same however they are shown.
    if is_inverted(first.header) and not is_colour and modality not in ("CT", "PT"):
        low, high = channels[0].min(), channels[0].max()
        np.add(np.subtract(high, channels[0], out=channels[0]), low, out=channels[0])
        caveats.append(_INVERTED)
    caveats += [_DUPLICATES] * (len(slices) < len(listed)) + [NOT_IN_SUV] * (modality == "PT" and not factors)
    caveats += [_NO_SPACING] * (not of_frame(first.header, 0, "PixelMeasuresSequence").get("PixelSpacing"))
    nearest = tuple((slices[index].file, slices[index].frame) for index in np.rint(sources).astype(int))
    return Volume(channels, grid, modality, nearest, tuple(caveats))


def _listed(files: Sequence[Path]) -> list[_Slice]:
    slices: list[_Slice] = []
    for file in sorted(files):
        with as_issue(file):
            header = read_dataset(file, header_only=True)
            check_size(file, (header.Columns, header.Rows, len(slices) + len(frames_in(header))))
            for frame in frames_in(header):
                plane = ras_plane(header, frame)
                if plane is None or not (np.isfinite(plane).all() and np.cross(plane[1], plane[2]).any()):
                    fix = f"Export it with its position and orientation, or {_AS_SLICES}"
                    raise UnusableFile(file, "does not say where its slices lie", fix)
                slices.append(_Slice(file, frame, header, plane))
                _check_alike(slices[0], slices[-1])
    return slices


def _check_alike(first: _Slice, other: _Slice) -> None:
    size = first.header.Columns, first.header.Rows
    drift = np.abs(other.plane[1:] - first.plane[1:]).max(axis=1) * size / np.linalg.norm(first.plane[1:], axis=1)
    if (other.header.Columns, other.header.Rows) != size or drift.max() > _MOST_DRIFT_PIXELS:
        fix = f"Export one stack of slices with no localizer, or {_AS_SLICES}"
        raise UnusableFile(other.file, "series mixes sizes or orientations", fix, f"it is unlike {first.file.name}")


def _suv_factors(slices: Sequence[_Slice]) -> dict[tuple[Path, int], float]:
    """Empty unless every slice has one."""
    start = scan_start({item.file: item.header for item in slices}.values())
    factors = {(item.file, item.frame): to_suv(item.header, item.frame, start) or 0 for item in slices}
    return factors if all(factors.values()) else {}


def _distinct(ordered: Sequence[_Slice], decode: Callable[[_Slice], NDArray[Any]]) -> list[_Slice]:
    kept, normal = [ordered[0]], normal_of(ordered[0].plane)
    for item in ordered[1:]:
        if (item.plane[0] - kept[-1].plane[0]) @ normal > _SAME_PLACE_MM:
            kept.append(item)
        elif not np.array_equal(decode(item), decode(kept[-1])):
            fix = f"Export one time, phase or echo as a series of its own, or {_AS_SLICES}"
            raise UnusableFile(item.file, "series has several images at one position", fix)
    return kept


def _grid_of(slices: Sequence[_Slice]) -> tuple[Grid, NDArray[np.float64], list[str]]:
    """Also where each Z falls among the slices, and the caveats."""
    first, normal = slices[0], normal_of(slices[0].plane)
    size = first.header.Columns, first.header.Rows
    if len(slices) == 1:
        thickness = abs(float(of_frame(first.header, 0, "PixelMeasuresSequence").get("SliceThickness") or 1))
        return Grid.of((*size, 1), first.plane[0], [*first.plane[1:], normal * thickness]), np.zeros(1), []
    offsets = np.array([item.plane[0] for item in slices]) - first.plane[0]
    heights, most_drift = offsets @ normal, _MOST_DRIFT_PIXELS * np.linalg.norm(first.plane[1:], axis=1).min()
    is_tilted = np.linalg.norm(offsets[-1] - heights[-1] * normal) > most_drift
    direction = offsets[-1] / heights[-1] if is_tilted else normal
    if np.linalg.norm(offsets - np.outer(heights, direction), axis=1).max() > most_drift:
        fix = f"Export one stack of slices, or {_AS_SLICES}"
        raise UnusableFile(first.file, "series' slices are shifted against each other", fix)
    count = _slices_to_span(first.file, heights)
    sources = np.interp(np.linspace(0, heights[-1], count), heights, np.arange(len(slices)))
    sources = np.where(np.abs(sources - np.rint(sources)) < _ON_GRID, np.rint(sources), sources)
    is_even = np.array_equal(sources, np.arange(len(slices)))
    grid = Grid.of((*size, count), first.plane[0], [*first.plane[1:], direction * heights[-1] / (count - 1)])
    return grid, sources, [_TILTED] * bool(is_tilted) + [INTERPOLATED] * (not is_even)


def _slices_to_span(file: Path, heights: NDArray[np.float64]) -> int:
    gaps = np.diff(heights)
    usual = np.quantile(gaps, 0.5, method="lower")
    is_uneven = np.abs(gaps / usual - 1) > _UNEVEN
    # One slice out of place spoils two gaps.
    if is_uneven.sum() > max(min(2, len(gaps) // 2), _MOST_UNEVEN * len(gaps)) or gaps.max() > _WIDEST_GAP * usual:
        detail = f"gaps of {gaps.min():.3g} to {gaps.max():.3g} mm"
        raise UnusableFile(file, "series has too many slices missing", f"Export it whole, or {_AS_SLICES}", detail)
    return round(heights[-1] / gaps[~is_uneven].mean()) + 1


def _sampled(
    slices: Sequence[_Slice], sources: NDArray[np.float64], decode: Callable[[_Slice], NDArray[Any]]
) -> Iterator[NDArray[Any]]:
    for source in sources.tolist():
        below, share = decode(slices[int(source)]), source % 1
        if not share:
            yield below
            continue
        above = decode(slices[int(source) + 1])
        between = below * (1 - share) + above * share
        yield between if (below % 1).any() or (above % 1).any() else np.rint(between)
