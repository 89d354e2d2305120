"""Paints structures that are given plane by plane, as DICOM SEG and RTSTRUCT give them, into layers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import UnusableFile
from fedscan.data.regions import Mask
from fedscan.data.volumes.placing import check_inside, place_labels
from fedscan.data.volumes.series import INTERPOLATED, headers_of, ras_plane
from fedscan.data.volumes.volume import Grid, LabelLayer, Plane, Points, Volume, normal_of
from fedscan.data.volumes.voxels import check_size

_SAME_PLANE_MM = 0.12  # Some programs round to a tenth.
_CLOSE = 0.1  # Of the step between slices.
_THICKEST_MM = 10  # Planes further apart than this are not neighbours.


class Section(Protocol):
    """A structure's part in one plane."""

    @property
    def outline(self) -> Points:
        """Places that surround it."""

    def marked(self) -> Points:
        """Places that it marks."""

    def paint(self, canvas: Mask, plane: Plane) -> None: ...


class Structure(NamedTuple):
    """A segment or a region of interest."""

    name: str
    number: int
    sections: Sequence[Section]


def is_flat(sections: Sequence[Section], plane: Plane, grid: Grid) -> bool:
    """Whether they are all parallel to the plane."""
    normal = normal_of(plane)
    tolerance = 2 * _CLOSE * np.abs(grid.steps @ normal).max()
    return all(np.ptp(section.outline @ normal) < tolerance for section in sections)


def of_another_scan(path: Path) -> UnusableFile:
    fix = "Give the scan that it was drawn on. If they were anonymised, do that to both together."
    return UnusableFile(path, "mask was drawn on another scan", fix, "their frames of reference differ")


def layers_of(
    path: Path, structures: Sequence[Structure], volume: Volume, plane: Plane, spacing_mm: float | None = None
) -> Iterator[LabelLayer]:
    """`plane` and `spacing_mm` are the structures' own. They are painted there if that is not along the slices."""
    grid, sections = volume.grid, [section for structure in structures for section in structure.sections]
    is_inside = all(grid.holds(section.outline).all() for section in sections)
    is_inside = is_inside or check_inside(path, (section.marked() for section in sections), grid)
    is_along_slices = is_flat(sections, grid.plane(0), grid)
    if not (is_along_slices or is_flat(sections, plane, grid)):
        raise UnusableFile(path, "mask's planes are not parallel", "Export it again on the image's slices.")
    normal = normal_of(grid.plane(0) if is_along_slices else plane)
    step = abs(grid.steps[2] @ normal) if is_along_slices else np.abs(grid.steps @ normal).max()
    # Each structure's planes are its own, since structures in one file may come from different scans or programs.
    levels = [_levels(structure.sections, normal, step) for structure in structures]
    thicknesses = [_thickness(own, step, spacing_mm) for own in levels]
    canvas = grid if is_along_slices else _grid_around(sections, plane, min(thicknesses))
    check_size(path, canvas.shape)
    heights = np.array([canvas.plane(z)[0] @ normal for z in range(canvas.shape[2])])
    if is_along_slices and sections and INTERPOLATED in volume.caveats:
        # Where nothing was drawn on an interpolated slice, it takes after the nearest true one.
        is_drawn_on = np.abs(heights[:, None] - _levels(sections, normal, step)).min(axis=1) < _CLOSE * step
        heights = np.where(is_drawn_on, heights, _true_heights(volume, normal))

    def painted(structure: Structure, levels: NDArray[np.float64], thickness: float) -> dict[int, Mask]:
        slices: dict[int, Mask] = defaultdict(lambda: np.zeros(canvas.shape[:2], bool, order="F"))
        slices_at = _slices_at(levels, heights, thickness)
        for section in structure.sections:
            for z in slices_at[int(np.abs(levels - _height(section, normal)).argmin())]:
                section.paint(slices[z], canvas.plane(z))
        return slices

    for layer in _packed(structures, map(painted, structures, levels, thicknesses, strict=True), canvas):
        yield layer._replace(values=place_labels(layer.values, canvas, grid), is_cut_off=not is_inside)


def _height(section: Section, normal: NDArray[np.float64]) -> float:
    return float((section.outline @ normal).mean())


def _levels(sections: Sequence[Section], normal: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """The heights of the distinct planes."""
    ordered = np.sort([_height(section, normal) for section in sections])
    return ordered[np.diff(ordered, prepend=-np.inf) > min(_SAME_PLANE_MM, _CLOSE * step)]


def _thickness(levels: NDArray[np.float64], step: float, declared: float | None) -> float:
    """How far each plane reaches. Empty planes are left out of a file, so the gaps alone do not say."""
    gap = float(np.diff(levels).min(initial=np.inf))
    if gap < (1 - _CLOSE) * step:
        return min(gap, declared or gap)
    is_of_another_scan = gap <= _THICKEST_MM and abs(gap / step - round(gap / step)) > _CLOSE
    return max(step, min(gap, declared or (gap if is_of_another_scan else step)))


def _grid_around(sections: Sequence[Section], plane: Plane, thickness: float) -> Grid:
    normal = normal_of(plane)
    origin = plane[0] + normal * (_height(sections[0], normal) - plane[0] @ normal)
    lattice = Grid.of((1, 1, 1), origin, [*plane[1:], normal * thickness])
    reach = np.rint(lattice.indices(np.vstack([section.outline for section in sections])))
    return Grid.of(np.ptp(reach, axis=0) + 1, lattice.places(reach.min(axis=0)), lattice.steps)


def _true_heights(volume: Volume, normal: NDArray[np.float64]) -> list[float]:
    headers = headers_of(volume)
    planes = [ras_plane(headers[file], frame) for file, frame in volume.slices]
    return [plane[0] @ normal for plane in planes if plane is not None]


def _slices_at(levels: NDArray[np.float64], heights: NDArray[np.float64], thickness: float) -> dict[int, list[int]]:
    slices = defaultdict(list)
    for z, height in enumerate(heights if len(levels) else ()):
        distances = np.abs(levels - height - 1e-3 * thickness)  # A slice midway between two planes takes the upper.
        if distances.min() < thickness / 2:
            slices[int(distances.argmin())].append(z)
    return slices


def _packed(structures: Sequence[Structure], masks: Iterator[dict[int, Mask]], grid: Grid) -> Iterator[LabelLayer]:
    """A layer takes structures until one overlaps it."""

    def empty() -> LabelLayer:
        return LabelLayer(np.zeros(grid.shape, np.min_scalar_type(len(structures)), order="F"), {}, {})

    layer, counts_from_one = empty(), all(structure.number > 0 for structure in structures)
    for value, (structure, slices) in enumerate(zip(structures, masks, strict=True), start=1):
        if any(np.logical_and(layer.values[..., z], marked).any() for z, marked in slices.items()):
            yield layer
            layer = empty()
        while slices:
            z, marked = slices.popitem()
            np.copyto(layer.values[..., z], value, where=marked)
        layer.names[value] = structure.name.strip().lower()
        layer.numbers[value] = structure.number if counts_from_one else value  # Zero must stay the background's.
    yield layer
