"""Masks from a DICOM SEG. Frames are decoded one at a time, and may be laid out in ways that highdicom refuses."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, encaps, pixels

from fedscan.data.case import UnusableFile
from fedscan.data.formats.dicom import frames_in, of_frame, read_dataset
from fedscan.data.formats.source import wrong_size
from fedscan.data.regions import Mask
from fedscan.data.volumes.placing import place_slice
from fedscan.data.volumes.series import headers_of, ras_plane
from fedscan.data.volumes.structures import Structure, layers_of, of_another_scan
from fedscan.data.volumes.volume import LabelLayer, Plane, Points, Volume
from fedscan.data.volumes.voxels import check_size

_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"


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
    size, is_label_map = (dataset.Columns, dataset.Rows), dataset.SegmentationType == "LABELMAP"
    check_size(path, size)  # Its frames are never all in memory.
    planes, threshold = _planes(path, dataset, volume), _threshold(dataset)

    def marked(frame: int, number: int) -> Mask:
        values = _values(dataset, frame)
        return values == number if is_label_map else values > threshold

    frames = defaultdict(list)
    for frame, plane in enumerate(planes):
        for number in _segments_in(dataset, frame):
            frames[number].append(_Frame(plane, size, partial(marked, frame, number)))
    background = dataset.get("PixelPaddingValue", 0) if is_label_map else None
    labels = {int(segment.SegmentNumber): segment.get("SegmentLabel") for segment in dataset.SegmentSequence}
    numbers = sorted((labels.keys() | frames.keys()) - {background})
    structures = [
        Structure(str(labels.get(number) or f"segment {number}"), number, frames[number]) for number in numbers
    ]
    spacing = of_frame(dataset, 0, "PixelMeasuresSequence").get("SpacingBetweenSlices")
    return layers_of(path, structures, volume, planes[0], abs(float(spacing)) if spacing else None)


def _values(dataset: Dataset, frame: int) -> NDArray[Any]:
    """As (X, Y)."""
    syntax, count = dataset.file_meta.TransferSyntaxUID, dataset.Rows * dataset.Columns
    if syntax == _DEFLATED_FRAMES:
        packed = encaps.get_frame(dataset.PixelData, frame, number_of_frames=len(frames_in(dataset)))
        data, start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, 2 * count), 0
    elif dataset.BitsAllocated == 1 and not syntax.is_encapsulated:
        data, start = dataset.PixelData, frame * count  # Such a frame need not start at a whole byte.
    else:
        return pixels.pixel_array(dataset, index=frame).T
    if dataset.BitsAllocated == 1:
        bits = np.frombuffer(data, np.uint8)[start // 8 : (start + count + 7) // 8]
        values = np.unpackbits(bits, bitorder="little")[start % 8 :]
    else:
        values = np.frombuffer(data, f"<u{dataset.BitsAllocated // 8}")
    return values[:count].reshape(dataset.Rows, dataset.Columns).T


def _threshold(dataset: Dataset) -> float:
    """Some writers store 0 and 1 as fractions of 255."""
    is_fraction = dataset.SegmentationType == "FRACTIONAL"
    if is_fraction and any(_values(dataset, frame).max() > 1 for frame in frames_in(dataset)):
        return float(dataset.MaximumFractionalValue) / 2
    return 0


def _segments_in(dataset: Dataset, frame: int) -> list[int]:
    if dataset.SegmentationType == "LABELMAP":
        return np.flatnonzero(np.bincount(_values(dataset, frame).ravel("K"))).tolist()
    identification = of_frame(dataset, frame, "SegmentIdentificationSequence")
    if "ReferencedSegmentNumber" not in identification and len(dataset.SegmentSequence) == 1:
        return [int(dataset.SegmentSequence[0].SegmentNumber)]
    return [int(identification.ReferencedSegmentNumber)]


def _planes(path: Path, dataset: Dataset, volume: Volume) -> list[Plane]:
    """By position where there is one, since references are often stale, or list every slice."""
    own = [plane for frame in frames_in(dataset) if (plane := ras_plane(dataset, frame)) is not None]
    image = read_dataset(volume.slices[0][0], header_only=True) if volume.slices else Dataset()
    spaces = {item.get("FrameOfReferenceUID") for item in (dataset, image)} - {None, ""}
    is_placed = len(own) == len(frames_in(dataset))
    if is_placed and len(spaces) < 2:
        return own
    headers = {header.SOPInstanceUID: header for header in headers_of(volume).values()}
    referred = [_referred_planes(dataset, frame, headers) for frame in frames_in(dataset)]
    if is_placed and not any(referred):
        raise of_another_scan(path)
    if is_placed:  # Its references show that it is this scan's.
        return own
    if any(len(planes) != 1 for planes in referred):
        raise UnusableFile(path, "SEG does not say which images it marks", "Export it again with its references.")
    if (dataset.Columns, dataset.Rows) != volume.grid.shape[:2]:
        raise wrong_size(path, (dataset.Rows, dataset.Columns), volume.grid.shape[1::-1])
    return [planes[0] for planes in referred]


def _referred_planes(dataset: Dataset, frame: int, headers: dict[str, Dataset]) -> list[Plane]:
    derivation, planes = of_frame(dataset, frame, "DerivationImageSequence"), []
    for reference in derivation.get("SourceImageSequence", []) if derivation is not dataset else []:
        if (header := headers.get(reference.ReferencedSOPInstanceUID)) is not None:
            numbers = reference.get("ReferencedFrameNumber")  # With none, it means every frame.
            frames = (np.ravel(numbers).astype(int) - 1).tolist() if numbers else frames_in(header)
            planes += [ras_plane(header, frame) for frame in frames]
    return [plane for plane in planes if plane is not None]
