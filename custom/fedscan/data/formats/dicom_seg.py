"""Masks from DICOM SEG files."""

from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, pixels

from fedscan.data.case import UnusableFile
from fedscan.data.formats.dicom import Dicom, of_frame, plane_of, read_dataset
from fedscan.data.formats.source import Source, wrong_size

_ABNORMAL_CATEGORIES = {"49755003", "M-01000"}  # "Morphologically abnormal structure", in SNOMED CT and RT.
_SAME_PLANE_MM = 0.2


def open_dicom(path: Path) -> Dicom:
    dataset = read_dataset(path)
    return (DicomSeg if dataset.get("Modality") == "SEG" else Dicom)(path, dataset)


class DicomSeg(Dicom):
    is_series_mask = True

    def __init__(self, path: Path, dataset: Dataset) -> None:
        super().__init__(path, dataset)
        self._path = path
        # Where a file outlines organs as well as lesions, only the lesions count.
        lesions = {segment.SegmentNumber for segment in dataset.SegmentSequence if _is_abnormal(segment)}
        self._lesions = list(lesions or {segment.SegmentNumber for segment in dataset.SegmentSequence} - {0})
        self._planes = [plane_of(dataset, frame) for frame in range(self.frames)]
        self._referring: dict[tuple[str, int], list[int]] = defaultdict(list)
        self._placed = []  # Frames that only their position ties to an image.
        for frame in range(self.frames):
            segment = of_frame(dataset, frame, "SegmentIdentificationSequence").get("ReferencedSegmentNumber")
            if segment is None or segment in self._lesions:
                derivation = of_frame(dataset, frame, "DerivationImageSequence")
                images = derivation.get("SourceImageSequence", []) if derivation is not dataset else []
                for image in images:
                    for number in np.ravel(image.get("ReferencedFrameNumber") or 1).astype(int).tolist():
                        self._referring[image.ReferencedSOPInstanceUID, number - 1].append(frame)
                if not images:
                    self._placed.append(frame)
        if any(self._planes[frame] is None for frame in self._placed):
            raise UnusableFile(path, "SEG does not say which images it marks", "Export it again with its references.")

    def read_mask(self, image: Source, frame: int) -> NDArray[np.bool_]:
        if not isinstance(image, Dicom):
            raise UnusableFile(self._path, "a SEG can mark only DICOM images", "Give a mask in the image's format.")
        plane, shape = plane_of(image.dataset, frame), (image.dataset.Rows, image.dataset.Columns)
        referring = self._referring.get((image.dataset.SOPInstanceUID, frame), [])
        mask = np.zeros(shape, bool)
        for ours in referring + [ours for ours in self._placed if _is_same_plane(self._planes[ours], plane)]:
            marked, own = self._marked(ours), self._planes[ours]
            if own is not None and plane is not None:  # A SEG may be cropped, flipped or of another resolution.
                to_own = np.linalg.pinv(own[1:].T) @ np.stack([plane[1], plane[2], plane[0] - own[0]], axis=1)
                flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
                marked = cv2.warpAffine(marked.astype(np.uint8), to_own, shape[::-1], flags=flags) > 0
            if marked.shape != shape:
                raise wrong_size(self._path, marked.shape, shape)
            mask |= marked
        return mask

    def _marked(self, frame: int) -> NDArray[np.bool_]:
        values, kind = pixels.pixel_array(self.dataset, index=frame), self.dataset.SegmentationType
        if kind == "LABELMAP":
            return np.isin(values, self._lesions)
        return values > (self.dataset.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 0)


def _is_abnormal(segment: Dataset) -> bool:
    return any(
        code.CodeValue in _ABNORMAL_CATEGORIES for code in segment.get("SegmentedPropertyCategoryCodeSequence", [])
    )


def _is_same_plane(first: NDArray[np.float64] | None, second: NDArray[np.float64] | None) -> bool:
    if first is None or second is None:
        return False
    normal = np.cross(second[1], second[2])
    return bool(abs((first[0] - second[0]) @ normal) < _SAME_PLANE_MM * np.linalg.norm(normal))
