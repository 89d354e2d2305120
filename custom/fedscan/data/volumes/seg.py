"""A volume's masks from a DICOM SEG."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from fedscan.data.formats.dicom import frames_in, of_frame, read_dataset
from fedscan.data.formats.dicom_seg import SegFrames, no_references
from fedscan.data.formats.source import wrong_size
from fedscan.data.regions import Mask
from fedscan.data.volumes.placing import place_slice
from fedscan.data.volumes.series import headers_of, ras_plane
from fedscan.data.volumes.structures import Structure, layers_of, of_another_scan
from fedscan.data.volumes.volume import LabelLayer, Plane, Points, Volume
from fedscan.data.volumes.voxels import check_size


class _Frame(NamedTuple):
    plane: Plane
    size: tuple[int, int]
    decode: Callable[[], Mask]

    @property
    def outline(self) -> Points:
        return self.plane[0] + ([(0, 0), (0, 1), (1, 0), (1, 1)] * np.subtract(self.size, 1)) @ self.plane[1:]

    def marked(self) -> Points:
        return self.plane[0] + np.argwhere(self.decode()) @ self.plane[1:]

    def paint(self, canvas: Mask, plane: Plane) -> None:
        canvas |= place_slice(self.decode(), self.plane, plane, canvas.shape)


def read_seg(path: Path, dataset: Dataset, volume: Volume) -> Iterator[LabelLayer]:
    size, decoded = (dataset.Columns, dataset.Rows), SegFrames(dataset)
    check_size(path, size)  # Its frames are never all in memory.
    planes, frames = _planes(path, dataset, decoded, volume), defaultdict(list)
    for frame, plane in enumerate(planes):
        for number in decoded.numbers_in(frame):
            frames[number].append(_Frame(plane, size, partial(decoded.marked, frame, number)))
    structures = [Structure(decoded.name_of(n), n, frames[n]) for n in sorted(decoded.segments.keys() | frames.keys())]
    spacing = of_frame(dataset, 0, "PixelMeasuresSequence").get("SpacingBetweenSlices")
    return layers_of(path, structures, volume, planes[0], abs(float(spacing)) if spacing else None)


def _planes(path: Path, dataset: Dataset, decoded: SegFrames, volume: Volume) -> list[Plane]:
    """By position where there is one, since references are often stale, or list every slice."""
    own = [plane for frame in frames_in(dataset) if (plane := ras_plane(dataset, frame)) is not None]
    image = read_dataset(volume.slices[0][0], header_only=True) if volume.slices else Dataset()
    spaces = {item.get("FrameOfReferenceUID") for item in (dataset, image)} - {None, ""}
    is_placed = len(own) == len(frames_in(dataset))
    if is_placed and len(spaces) < 2:
        return own
    headers = {header.SOPInstanceUID: header for header in headers_of(volume).values()}
    referred = [_referred_planes(decoded.references(frame), headers) for frame in frames_in(dataset)]
    if is_placed and not any(referred):
        raise of_another_scan(path)
    if is_placed:  # Its references show that it is this scan's.
        return own
    if any(len(planes) != 1 for planes in referred):
        raise no_references(path)
    if (dataset.Columns, dataset.Rows) != volume.grid.shape[:2]:
        raise wrong_size(path, (dataset.Rows, dataset.Columns), volume.grid.shape[1::-1])
    return [planes[0] for planes in referred]


def _referred_planes(references: dict[str, list[int]], headers: dict[str, Dataset]) -> list[Plane]:
    images = [(headers[uid], frames) for uid, frames in references.items() if uid in headers]
    planes = (ras_plane(header, frame) for header, frames in images for frame in frames or frames_in(header))
    return [plane for plane in planes if plane is not None]
