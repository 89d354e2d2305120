"""Masks from the contours of a DICOM RT structure set."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from fedscan.data.formats.dicom import read_dataset
from fedscan.data.regions import Mask, flip_inside
from fedscan.data.volumes.series import headers_of
from fedscan.data.volumes.structures import Structure, layers_of, of_another_scan
from fedscan.data.volumes.volume import LPS_TO_RAS, Grid, LabelLayer, Plane, Points, Volume

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")


class _Contour(NamedTuple):
    outline: Points

    def marked(self) -> Points:
        return self.outline

    def paint(self, canvas: Mask, plane: Plane) -> None:
        flip_inside(canvas, *np.round((self.outline - plane[0]) @ np.linalg.pinv(plane[1:]), 6).T)


def read_rtstruct(path: Path, dataset: Dataset, volume: Volume) -> Iterator[LabelLayer]:
    """Contours are matched to slices by position, since their references are often stale."""
    drawn = {int(roi.ReferencedROINumber): roi.get("ContourSequence") or [] for roi in dataset.ROIContourSequence}
    _check_scan(path, dataset, [contour for contours in drawn.values() for contour in contours], volume)
    structures = []
    for roi in dataset.StructureSetROISequence:
        contours = drawn.get(number := int(roi.ROINumber), [])
        closed = [_Contour(_points(contour)) for contour in contours if contour.ContourGeometricType in _CLOSED]
        if closed or not contours:  # Markers and lines enclose nothing.
            sections = [contour for contour in closed if len(contour.outline) > 2]
            structures.append(Structure(str(roi.get("ROIName") or f"roi {number}"), number, sections))
    return layers_of(path, structures, volume, _plane_of(structures, volume.grid))


def _points(contour: Dataset) -> Points:
    """pydicom would make an object of each of a million numbers."""
    value = contour.get_item("ContourData").value
    numbers = (value.strip(b" \0").split(b"\\") if isinstance(value, bytes) else value) or ()
    return np.array(numbers, float).reshape(-1, 3) * LPS_TO_RAS


def _check_scan(path: Path, dataset: Dataset, contours: list[Dataset], volume: Volume) -> None:
    spaces = {roi.get("ReferencedFrameOfReferenceUID") for roi in dataset.StructureSetROISequence} - {None, ""}
    space = read_dataset(volume.slices[0][0], header_only=True).get("FrameOfReferenceUID") if volume.slices else None
    if space and spaces and space not in spaces:
        images = (image for contour in contours for image in contour.get("ContourImageSequence") or ())
        ours = {header.SOPInstanceUID for header in headers_of(volume).values()}
        if ours.isdisjoint(image.ReferencedSOPInstanceUID for image in images):
            raise of_another_scan(path)


def _plane_of(structures: list[Structure], grid: Grid) -> Plane:
    """The largest contour's, with pixels as near to the volume's own as that plane allows."""
    outlines = (section.outline for structure in structures for section in structure.sections)
    areas = (np.cross(points - points[0], np.roll(points, -1, axis=0) - points[0]).sum(axis=0) for points in outlines)
    area = max(areas, key=lambda vector: vector @ vector, default=np.zeros(3))
    if not area.any():
        return grid.plane(0)
    normal = area / np.linalg.norm(area)
    steps = np.delete(grid.steps, np.abs(grid.steps @ normal / grid.spacing_mm).argmax(), axis=0)
    return np.array([grid.plane(0)[0], *(steps - np.outer(steps @ normal, normal))])
