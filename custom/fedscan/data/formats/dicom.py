"""DICOM images: the modality transform, then the VOI transform, then any inversion, as the standard orders them."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, pixels, uid

from fedscan.data.case import Window
from fedscan.data.formats.source import Picture, Source, to_grey, windowed
from fedscan.data.formats.suv import suv_factor

_AIR = -1024  # Lower values pad the corners outside a CT's field of view.
_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def read_dataset(path: Path, *, header_only: bool = False) -> Dataset:
    dataset = pydicom.dcmread(path, force=True, stop_before_pixels=header_only)
    if not dataset.file_meta.get("TransferSyntaxUID"):  # A file with no header.
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES[dataset.original_encoding]  # type: ignore[index]
    return dataset


def of_frame(dataset: Dataset, frame: int, group: str) -> Dataset:
    """Where a frame's attributes of one kind are. Enhanced files keep them in functional groups."""
    own, shared = (dataset.get(f"{scope}FunctionalGroupsSequence") or [] for scope in ("PerFrame", "Shared"))
    return next((groups[group][0] for groups in (*own[frame : frame + 1], *shared) if groups.get(group)), dataset)


def plane_of(dataset: Dataset, frame: int) -> NDArray[np.float64] | None:
    """Rows: the first pixel's place in the patient, and the steps to the next column and the next row, in mm."""
    origin = of_frame(dataset, frame, "PlanePositionSequence").get("ImagePositionPatient")
    directions = of_frame(dataset, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    down, across = of_frame(dataset, frame, "PixelMeasuresSequence").get("PixelSpacing") or (1, 1)
    if not (origin and directions):
        return None
    return np.array([origin, directions[:3], directions[3:]], float) * [[1], [float(across)], [float(down)]]


class Dicom(Source):
    def __init__(self, path: Path, dataset: Dataset) -> None:
        self.dataset = dataset
        self.frames = int(dataset.get("NumberOfFrames") or 1)
        self._declare(path, dataset.Rows, dataset.Columns, self.frames)
        self.series = str(dataset.get("SeriesInstanceUID") or "")

    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture:
        dataset = self.dataset
        values = pixels.pixel_array(dataset, index=frame)  # It turns YBR into RGB.
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, dataset)
        if values.ndim == 3:
            return Picture(values[..., :3] if colour else to_grey(values[..., :3]))
        values = _modality_values(values, of_frame(dataset, frame, "PixelValueTransformationSequence"))
        factor = suv_factor(dataset) if dataset.get("Modality") == "PT" else 1
        if dataset.get("Modality") == "CT":
            values = np.maximum(values, _AIR)
        if window and factor is None:
            raise ValueError("the study's window is in SUV, and this file lacks the weight, dose or times for that")
        picture = windowed(values * (factor or 1), window) if window else self._shown(values, frame, factor or 1)
        values = picture.values
        if dataset.PhotometricInterpretation == "MONOCHROME1":
            values = sum(picture.window or (float(values.min()), float(values.max()))) - values
        return Picture(
            values, picture.window, caveat="PET is not in SUV, for want of weight, dose or times" * (not factor)
        )

    def read_mask(self, image: Source, frame: int) -> NDArray[Any]:
        values = pixels.pixel_array(self.dataset, index=frame)
        return values.max(axis=2) if values.ndim == 3 else values

    def position(self, frame: int) -> float:
        if (plane := plane_of(self.dataset, frame)) is None:
            return int(self.dataset.get("InstanceNumber") or 0)
        return float(plane[0] @ np.cross(plane[1], plane[2]))

    def _shown(self, values: NDArray[np.float32], frame: int, factor: float) -> Picture:
        voi = of_frame(self.dataset, frame, "FrameVOILUTSequence")
        if tables := self.dataset.get("VOILUTSequence"):
            looked_up = pixels.processing.apply_voi(np.rint(values).astype(np.int32), self.dataset)
            return Picture(looked_up.astype(np.float32), (0, 2 ** tables[0].LUTDescriptor[2] - 1))
        centre, width = (np.ravel(voi.get(name) or 0).astype(float)[0] for name in ("WindowCenter", "WindowWidth"))
        function = voi.get("VOILUTFunction") or "LINEAR"
        if width <= (1 if function == "LINEAR" else 0):
            return Picture(values * factor if factor != 1 else values)
        if function == "SIGMOID":
            return Picture((1 + np.tanh((values - np.float32(centre)) * np.float32(2 / width))) / 2, (0, 1))
        low, high = centre - width / 2, centre + width / 2 - (function == "LINEAR")
        return windowed(values * factor if factor != 1 else values, (float(low * factor), float(high * factor)))


def _modality_values(stored: NDArray[Any], transform: Dataset) -> NDArray[np.float32]:
    if transform.get("ModalityLUTSequence"):
        return pixels.apply_modality_lut(stored, transform).astype(np.float32)
    values = stored.astype(np.float32)  # pydicom's own rescaling takes twice the memory, and needs both values.
    values *= float(transform.get("RescaleSlope") or 1)
    values += float(transform.get("RescaleIntercept") or 0)
    return values
