"""DICOM SEG files. Frames are decoded one at a time, and may be laid out in ways that highdicom refuses."""

import zlib
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, encaps, pixels, uid

from fedscan.data.case import UnusableFile
from fedscan.data.formats.dicom import Dicom, frames_in, of_frame, plane_of, read_dataset
from fedscan.data.formats.source import Source, wrong_size
from fedscan.data.regions import Mask
from fedscan.data.volumes.placing import place_slice
from fedscan.data.volumes.volume import Plane, normal_of

_ABNORMAL_CATEGORIES = {"49755003", "M-01000"}  # "Morphologically abnormal structure", in SNOMED CT and RT.
_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_RLE_HEADER = 64
_LESION = "1"  # As the one class of a binary mask is called.


def open_dicom(path: Path) -> Dicom:
    dataset = read_dataset(path)
    return (DicomSeg if dataset.get("Modality") == "SEG" else Dicom)(path, dataset)


class SegFrames:
    """What each frame of a SEG marks, as (X, Y), and which images it refers to."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._is_label_map = dataset, dataset.SegmentationType == "LABELMAP"
        self._background = dataset.get("PixelPaddingValue", 0) if self._is_label_map else None
        self.segments = {int(item.SegmentNumber): item for item in dataset.SegmentSequence}
        self.segments.pop(self._background, None)  # type: ignore[arg-type]
        # A slide's tiles say nothing of themselves: each segment has them all, in the image's order.
        layers = 1 if self._is_label_map else len(self.segments)
        self._tiles = len(frames_in(dataset)) // layers if _tiling(dataset) else 0

    def name_of(self, number: int) -> str:
        return str(self.segments.get(number, {}).get("SegmentLabel") or f"segment {number}")

    def numbers_in(self, frame: int) -> list[int]:
        if self._is_label_map:
            found = np.flatnonzero(np.bincount(self._values(frame).ravel("K"))).tolist()
            return [number for number in found if number != self._background]
        if self._tiles:
            return [sorted(self.segments)[frame // self._tiles]]
        identification = of_frame(self._dataset, frame, "SegmentIdentificationSequence")
        if "ReferencedSegmentNumber" not in identification and len(self.segments) == 1:
            return list(self.segments)
        return [int(identification.ReferencedSegmentNumber)]

    def marked(self, frame: int, number: int) -> Mask:
        values = self._values(frame)
        return values == number if self._is_label_map else values > self._threshold

    def references(self, frame: int) -> dict[str, list[int]]:
        """Each image's frames, from 0. With none, it means every frame."""
        if self._tiles:
            series = self._dataset.get("ReferencedSeriesSequence", [])
            images = (image for each in series for image in each.ReferencedInstanceSequence)
            return {image.ReferencedSOPInstanceUID: [frame % self._tiles] for image in images}
        derivation = of_frame(self._dataset, frame, "DerivationImageSequence")
        return {
            image.ReferencedSOPInstanceUID: (
                np.ravel(image.get("ReferencedFrameNumber") or []).astype(int) - 1
            ).tolist()
            for image in (derivation.get("SourceImageSequence", []) if derivation is not self._dataset else [])
        }

    @cached_property
    def _threshold(self) -> float:
        """Some writers store 0 and 1 as fractions of 255."""
        is_fraction = self._dataset.SegmentationType == "FRACTIONAL"
        if is_fraction and any(self._values(frame).max() > 1 for frame in frames_in(self._dataset)):
            return float(self._dataset.MaximumFractionalValue) / 2
        return 0

    def _values(self, frame: int) -> NDArray[Any]:
        dataset = self._dataset
        syntax, count = dataset.file_meta.TransferSyntaxUID, dataset.Rows * dataset.Columns
        if syntax == _DEFLATED_FRAMES:
            packed = encaps.get_frame(dataset.PixelData, frame, number_of_frames=len(frames_in(dataset)))
            data, start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, 2 * count), 0
        elif dataset.BitsAllocated == 1 and syntax == uid.RLELossless:
            runs = encaps.get_frame(dataset.PixelData, frame, number_of_frames=len(frames_in(dataset)))
            data, start = _bits_from_runs(runs[_RLE_HEADER:], count), 0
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


def _bits_from_runs(runs: bytes, count: int) -> bytes:
    """pydicom reads no 1-bit RLE. Writers give each pixel a byte, or a bit."""
    try:
        values = np.asarray(Image.frombytes("L", (count, 1), runs, "packbits", "L"))
        return np.packbits(values, bitorder="little").tobytes()
    except ValueError:
        return Image.frombytes("L", (-(-count // 8), 1), runs, "packbits", "L").tobytes()


def no_references(path: Path) -> UnusableFile:
    return UnusableFile(path, "SEG does not say which images it marks", "Export it again with its references.")


class DicomSeg(Dicom):
    """A SEG as the mask of one 2D image at a time."""

    is_series_mask = True

    def __init__(self, path: Path, dataset: Dataset) -> None:
        super().__init__(path, dataset)
        self._frames = SegFrames(dataset)
        self._lesions = {number for number, segment in self._frames.segments.items() if _is_abnormal(segment)}
        self._planes = [plane_of(dataset, frame) for frame in range(self.frames)]
        self._references = list(map(self._frames.references, range(self.frames)))

    def read_segments(self, image: Source, frame: int) -> dict[str, Mask]:
        """Segments coded as abnormal are one class, and the only one. Without any, each is a class of its own."""
        if not isinstance(image, Dicom):
            raise UnusableFile(self.path, "a SEG can mark only DICOM images", "Give a mask in the image's format.")
        if _tiling(self.dataset) and _tiling(self.dataset) != _tiling(image.dataset):
            raise UnusableFile(self.path, "SEG is not tiled as its image is", "Export it with the image's tiles.")
        plane, size = plane_of(image.dataset, frame), image.shape[::-1]
        masks: dict[str, Mask] = defaultdict(lambda: np.zeros(size, bool))
        for ours in self._marking(image.dataset, frame, plane):
            for number in (n for n in self._frames.numbers_in(ours) if n in self._lesions or not self._lesions):
                marked, own = self._frames.marked(ours, number), self._planes[ours]
                if own is not None and plane is not None:
                    marked = place_slice(marked, own, plane, size)
                if marked.shape != size:
                    raise wrong_size(self.path, marked.shape[::-1], image.shape)
                masks[_LESION if self._lesions else self._frames.name_of(number).strip().lower()] |= marked
        return {name: np.ascontiguousarray(mask.T) for name, mask in masks.items()}

    def _marking(self, image: Dataset, frame: int, plane: Plane | None) -> list[int]:
        """By position where there is one, since references are often stale, or list every slice."""
        referring = [
            ours
            for ours, images in enumerate(self._references)
            if image.SOPInstanceUID in images and frame in (images[image.SOPInstanceUID] or [frame])
        ]
        planes = [own for own in self._planes if own is not None]
        spaces = {item.get("FrameOfReferenceUID") for item in (self.dataset, image)} - {None, ""}
        if plane is None or len(planes) < self.frames or len(spaces) > 1:
            if not all(self._references) or any(len(self._references[ours]) > 1 for ours in referring):
                raise no_references(self.path)
            return referring
        normal, measures = normal_of(plane), of_frame(image, frame, "PixelMeasuresSequence")
        if any(abs(normal_of(own) @ normal) < 0.99 for own in planes[:1]):
            raise UnusableFile(self.path, "SEG's planes cross the image's", "Use whole volumes, or export it again.")
        step = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1))
        distances = np.abs(np.array([own[0] - plane[0] for own in planes]) @ normal - 1e-3 * step)
        # Slices may overlap, so a frame that names just one other slice is never this one's.
        is_anothers = [len(images) == 1 and image.SOPInstanceUID not in images for images in self._references]
        reach = np.where(is_anothers, min(0.2, step / 2), step / 2)
        return np.flatnonzero((distances < reach) & (distances < distances.min() + 0.1 * step)).tolist()


def _tiling(dataset: Dataset) -> list[object]:
    keywords = ("Rows", "Columns", "TotalPixelMatrixRows", "TotalPixelMatrixColumns", "ImageOrientationSlide")
    return list(map(dataset.get, keywords)) if dataset.get("DimensionOrganizationType") == "TILED_FULL" else []


def _is_abnormal(segment: Dataset) -> bool:
    codes = segment.get("SegmentedPropertyCategoryCodeSequence", [])
    return any((code.get("CodeValue") or code.get("LongCodeValue")) in _ABNORMAL_CATEGORIES for code in codes)
