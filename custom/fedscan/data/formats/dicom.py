"""DICOM images: the modality transform, then the VOI transform, then any inversion, as the standard orders them."""

from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, pixels, uid
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from fedscan.data.case import Window
from fedscan.data.formats.source import Picture, Source, shows_colour, to_grey, windowed
from fedscan.data.formats.suv import is_reprocessed, scan_start, suv_factor

NOT_IN_SUV = "PET is not in SUV, for want of weight, dose or times"
_BURNED_IN = "says that text is burned into its pixels, which may name the patient"
_SERIES_UID = Tag("SeriesInstanceUID")
_2D_TISSUE = 1  # An ultrasound region's spatial format.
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


def frames_in(dataset: Dataset) -> range:
    return range(int(dataset.get("NumberOfFrames") or 1))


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


def frame_values(dataset: Dataset, frame: int) -> NDArray[Any]:
    """Rows, then columns: RGB, or the modality's own units."""
    values = pixels.pixel_array(dataset, index=frame)  # It turns YBR into RGB.
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, dataset)
    if values.ndim == 3:
        return values[..., :3]
    values = values if dataset.get("Modality") == "CT" else _without_padding(values, dataset)
    values = _modality_values(values, of_frame(dataset, frame, "PixelValueTransformationSequence"))
    return np.maximum(values, _AIR) if dataset.get("Modality") == "CT" else values


def to_suv(dataset: Dataset, frame: int, start: datetime | None = None) -> float | None:
    """What turns a PET frame's values into SUV, if anything does."""
    mapping = of_frame(dataset, frame, "RealWorldValueMappingSequence")
    if dataset.get("Units") or not mapping.get("MeasurementUnitsCodeSequence"):
        return suv_factor(dataset, start)
    # Enhanced PET names its unit in a mapping of the stored values, which have already been rescaled.
    rescale = of_frame(dataset, frame, "PixelValueTransformationSequence")
    factor = suv_factor(dataset, start, mapping.MeasurementUnitsCodeSequence[0].get("CodeValue", ""))
    if not factor or mapping.get("RealWorldValueIntercept") or rescale.get("RescaleIntercept"):
        return None
    return factor * float(mapping.get("RealWorldValueSlope") or 0) / float(rescale.get("RescaleSlope") or 1) or None


def is_inverted(dataset: Dataset) -> bool:
    """Whether low values are shown as white."""
    shape = dataset.get("PresentationLUTShape")
    return shape == "INVERSE" if shape else dataset.PhotometricInterpretation == "MONOCHROME1"


class Dicom(Source):
    """A DICOM image, frame by frame."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self.path, self.dataset = path, dataset
        self.frames = len(frames_in(dataset))
        self._declare(path, dataset.Rows, dataset.Columns, self.frames)
        self.series = str(dataset.get("SeriesInstanceUID") or "")
        self.modality = str(dataset.get("Modality") or "").lower()

    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture:
        dataset = self.dataset
        values = frame_values(dataset, frame)
        burned_in = _BURNED_IN * (dataset.get("BurnedInAnnotation") == "YES")
        if values.ndim == 3:
            return Picture(values if colour else to_grey(values), caveat=burned_in, is_colour=shows_colour(values))
        factor = to_suv(dataset, frame, self._series_start()) if dataset.get("Modality") == "PT" else 1
        if window and factor is None:
            raise ValueError("the study's window is in SUV, and this file lacks the weight, dose or times for that")
        picture = windowed(values * (factor or 1), window) if window else self._shown(values, frame, factor or 1)
        values = picture.values
        if is_inverted(dataset):
            values = sum(picture.window or (float(values.min()), float(values.max()))) - values
        return Picture(values, picture.window, caveat=burned_in if factor else NOT_IN_SUV)

    def read_mask(self, image: Source, frame: int) -> NDArray[Any]:
        values = pixels.pixel_array(self.dataset, index=frame)
        return values.max(axis=2) if values.ndim == 3 else values

    def scan_area(self) -> NDArray[np.bool_] | None:
        area = np.zeros(self.shape, bool)
        for region in self.dataset.get("SequenceOfUltrasoundRegions") or ():
            x0, y0, x1, y1 = (region.get(f"RegionLocation{end}") for end in ("MinX0", "MinY0", "MaxX1", "MaxY1"))
            if region.get("RegionSpatialFormat") == _2D_TISSUE and None not in (x0, y0, x1, y1):
                if x1 > self.shape[1] or y1 > self.shape[0]:  # The picture was cropped or shrunk since.
                    return None
                area[y0 : y1 + 1, x0 : x1 + 1] = True
        return area if area.any() else None

    def _series_start(self) -> datetime | None:
        """Only a series that bears a later time than its slices needs them all read."""
        if is_reprocessed(self.dataset):
            return _start_in(self.path.parent, self.series, self.path.parent.stat().st_mtime_ns)
        return None

    def position(self, frame: int) -> float:
        if (plane := plane_of(self.dataset, frame)) is None:
            return int(self.dataset.get("InstanceNumber") or 0)
        return float(plane[0] @ np.cross(plane[1], plane[2]))

    def _shown(self, values: NDArray[np.float32], frame: int, factor: float) -> Picture:
        voi = of_frame(self.dataset, frame, "FrameVOILUTSequence")
        if tables := voi.get("VOILUTSequence") or self.dataset.get("VOILUTSequence"):
            return _looked_up(values, tables[0], is_little_endian=self.dataset.original_encoding[1] is not False)
        centre, width = (np.ravel(voi.get(name) or 0).astype(float)[0] for name in ("WindowCenter", "WindowWidth"))
        function = voi.get("VOILUTFunction") or "LINEAR"
        if function == "LINEAR" and width == 1:  # The standard makes that a threshold.
            return Picture((values > centre - 0.5).astype(np.float32), (0, 1))
        if width <= (1 if function == "LINEAR" else 0):
            return Picture(values * factor if factor != 1 else values)
        if function == "SIGMOID":
            return Picture((1 + np.tanh((values - np.float32(centre)) * np.float32(2 / width))) / 2, (0, 1))
        low, high = centre - width / 2, centre + width / 2 - (function == "LINEAR")
        return windowed(values * factor if factor != 1 else values, (float(low * factor), float(high * factor)))


@lru_cache(maxsize=4)
def _start_in(folder: Path, series: str, version: int) -> datetime | None:
    tags = ["SeriesInstanceUID", "SeriesDate", "SeriesTime", "AcquisitionDate", "AcquisitionTime"]
    headers = []
    for file in folder.iterdir():
        with suppress(Exception), file.open("rb") as stream:  # A file that is no DICOM is none of the series.
            headers.append(
                read_partial(stream, lambda tag, *_: tag > _SERIES_UID, force=True, specific_tags=list(map(Tag, tags)))
            )
    return scan_start(header for header in headers if header.get("SeriesInstanceUID") == series)


def _looked_up(values: NDArray[np.float32], table: Dataset, *, is_little_endian: bool) -> Picture:
    """pydicom's own wraps the indices of a long table of 8-bit entries."""
    count, first, bits = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        is_packed = len(entries) < 2 * (count or 2**16)
        entries = np.frombuffer(entries, "u1" if is_packed else "<u2" if is_little_endian else ">u2")
    indices = np.rint(values).astype(np.int32) - first
    return Picture(np.ravel(entries)[: count or None].astype(np.float32).take(indices, mode="clip"), (0, 2**bits - 1))


def _without_padding(stored: NDArray[Any], dataset: Dataset) -> NDArray[Any]:
    """Padding becomes the darkest true value, unless it is nearly that already."""
    ends = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(ends[0], int):
        return stored
    padding = np.array([end for end in ends if isinstance(end, int)]).astype(stored.dtype)  # Writers mix up the sign.
    is_padding = (stored >= padding.min()) & (stored <= padding.max())
    if is_padding.all() or not is_padding.any():
        return stored
    low, high = (float(extreme(stored[~is_padding])) for extreme in (np.min, np.max))
    darkness = padding.max() - high if is_inverted(dataset) else low - padding.min()
    if low < padding[0] < high or 0 <= darkness <= (high - low) / 4:
        return stored
    return np.where(is_padding, high if is_inverted(dataset) else low, stored)


def _modality_values(stored: NDArray[Any], transform: Dataset) -> NDArray[np.float32]:
    if transform.get("ModalityLUTSequence"):
        return pixels.apply_modality_lut(stored, transform).astype(np.float32)
    values = stored.astype(np.float32)  # pydicom's own rescaling takes twice the memory, and needs both values.
    values *= float(transform.get("RescaleSlope") or 1)
    values += float(transform.get("RescaleIntercept") or 0)
    return values
