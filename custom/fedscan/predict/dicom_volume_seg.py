"""One DICOM SEG for a whole scan, with a segment for each structure.

highdicom takes every segment in one array, which is 6 GB for 40 structures on a large CT. So it writes the object
for one slice, and that slice's frame is the pattern for the rest.
"""

import copy
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.uid import CTImageStorage
from pydicom.valuerep import DSfloat

from fedscan.data.formats.dicom import of_frame
from fedscan.data.regions import Mask
from fedscan.data.volumes import Volume
from fedscan.data.volumes.placing import place_slice
from fedscan.data.volumes.planes import colour_of
from fedscan.data.volumes.series import INTERPOLATED, headers_of, ras_plane
from fedscan.data.volumes.volume import LPS_TO_RAS, Plane, normal_of
from fedscan.predict.dicom_objects import TISSUE, describe_segment, make_acceptable, segmentation_of


class _Source(NamedTuple):
    """A slice that was scanned, and the slice of the volume that is nearest to it."""

    header: Dataset
    frame: int
    plane: Plane
    z: int


class _Bits:
    """Frames of one bit a pixel, with no padding between them."""

    def __init__(self) -> None:
        self._whole, self._rest = io.BytesIO(), np.zeros(0, bool)

    def add(self, marked: Mask) -> None:
        bits = np.concatenate([self._rest, marked.ravel("F")])
        whole, self._rest = np.split(bits, [len(bits) - len(bits) % 16])
        self._whole.write(np.packbits(whole, bitorder="little").tobytes())

    def finished(self) -> io.BytesIO:
        self.add(np.zeros(-len(self._rest) % 16, bool))  # A DICOM value's length is even.
        self._whole.seek(0)
        return self._whole


def write_series_seg(
    path: Path, volume: Volume, masks: Mapping[str, Callable[[], Mask]], *, algorithm: str, version: str
) -> None:
    """Each mask is on the volume's grid, and is asked for once. Frames lie only on slices that were scanned."""
    if not (volume.slices and masks):
        raise ValueError(f"{path}: a SEG needs a DICOM scan and at least one structure")
    with warnings.catch_warnings(action="ignore"):  # They quote patients' names.
        sources, bits, segments, frames = _sources(volume), _Bits(), [], []
        for number, (name, make) in enumerate(masks.items(), start=1):
            mask = make()
            if mask.shape != volume.grid.shape:
                raise ValueError(f"{path}: the mask of {name} is {mask.shape}, and its scan {volume.grid.shape}")
            segment = describe_segment(number, name, TISSUE, algorithm, version)
            segment.SegmentDescription = f"{np.count_nonzero(mask) * volume.grid.voxel_ml:.3f} ml"
            segment.RecommendedDisplayCIELabValue = list(highdicom.color.CIELabColor.from_rgb(*colour_of(number)).value)
            segments.append(segment)
            for index, marked in _marked_slices(mask, sources, volume):
                bits.add(marked)
                frames.append((number, index))
            del mask
        if not frames:  # A SEG must have one.
            bits.add(np.zeros(volume.grid.shape[:2], bool))
            frames.append((1, 0))
        result = _pattern(sources[0], volume, segments[0])
        result.SegmentSequence, result.SegmentsOverlap = segments, "UNDEFINED" if len(segments) > 1 else "NO"
        _describe_frames(result, sources, frames)
        result.add_new("PixelData", "OB", bits.finished())
        result.save_as(path, enforce_file_format=True)


def _sources(volume: Volume) -> list[_Source]:
    headers, sources = headers_of(volume), []
    for file, frame in dict.fromkeys(volume.slices):
        if (plane := ras_plane(headers[file], frame)) is None:
            raise ValueError(f"{file}: it has changed since it was read")
        sources.append(_Source(headers[file], frame, plane, round(volume.grid.indices(plane[0])[2])))
    return sources


def _marked_slices(mask: Mask, sources: Sequence[_Source], volume: Volume) -> Iterator[tuple[int, Mask]]:
    is_marked = np.asarray(mask.any(axis=(0, 1)))
    for index, source in enumerate(sources):
        if is_marked[source.z]:
            marked = np.asarray(mask[..., source.z], bool)
            yield index, place_slice(marked, volume.grid.plane(source.z), source.plane, marked.shape)


def _pattern(source: _Source, volume: Volume, segment: Dataset) -> Dataset:
    """A SEG of one slice. It is given to highdicom as a single frame, whatever kind of file holds it."""
    still = copy.deepcopy(source.header)
    for name in ("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        still.pop(name, None)
    measures = of_frame(source.header, source.frame, "PixelMeasuresSequence")
    orientation = of_frame(source.header, source.frame, "PlaneOrientationSequence")
    step = DSfloat(round(abs(volume.grid.steps[2] @ normal_of(source.plane)), 6), auto_format=True)
    still.SOPClassUID, still.FrameOfReferenceUID = CTImageStorage, still.get("FrameOfReferenceUID") or highdicom.UID()
    still.ImagePositionPatient, still.ImageOrientationPatient = [0, 0, 0], orientation.ImageOrientationPatient
    still.PixelSpacing = measures.get("PixelSpacing") or [1, 1]
    still.SliceThickness, still.SpacingBetweenSlices = measures.get("SliceThickness") or step, step
    make_acceptable(still)
    pattern = segmentation_of([still], np.zeros((1, still.Rows, still.Columns), bool), [segment])
    pattern.pop("DimensionOrganizationType", None)
    pattern.SharedFunctionalGroupsSequence[0].pop("SegmentIdentificationSequence", None)
    if INTERPOLATED in volume.caveats:
        pattern.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)
    return pattern


def _describe_frames(result: Dataset, sources: Sequence[_Source], frames: Sequence[tuple[int, int]]) -> None:
    """`frames` holds each one's segment number, and its index among the sources."""
    pattern = result.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0]
    numbers, indices = (sorted(set(column)) for column in zip(*frames, strict=True))
    groups = {index: _groups_of(sources[index], pattern) for index in indices}
    result.NumberOfFrames = len(frames)
    result.PerFrameFunctionalGroupsSequence = [
        _item(
            FrameContentSequence=[_item(DimensionIndexValues=[numbers.index(number) + 1, indices.index(index) + 1])],
            SegmentIdentificationSequence=[_item(ReferencedSegmentNumber=number)],
            **groups[index],
        )
        for number, index in frames
    ]
    images = {source.header.SOPInstanceUID: source.header for source in sources}.values()
    result.SourceImageSequence = [_item(**_reference(image)) for image in images]
    result.ReferencedSeriesSequence[0].ReferencedInstanceSequence = [_item(**_reference(image)) for image in images]


def _groups_of(source: _Source, pattern: Dataset) -> dict[str, Any]:
    derivation = copy.deepcopy(pattern)
    derivation.SourceImageSequence[0].update(_item(**_reference(source.header)))
    if "PerFrameFunctionalGroupsSequence" in source.header:
        derivation.SourceImageSequence[0].ReferencedFrameNumber = source.frame + 1
    position = highdicom.PlanePositionSequence("PATIENT", (source.plane[0] * LPS_TO_RAS).tolist())
    return {"DerivationImageSequence": [derivation], "PlanePositionSequence": list(position)}


def _reference(image: Dataset) -> dict[str, Any]:
    return {"ReferencedSOPClassUID": image.SOPClassUID, "ReferencedSOPInstanceUID": image.SOPInstanceUID}


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for name, value in attributes.items():
        setattr(item, name, value)
    return item
