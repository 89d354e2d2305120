"""The one reader of 2D images, for training, `check` and `predict`. Arrays are always rows, then columns."""

import logging
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import Case, UnusableFile, Window
from fedscan.data.formats.ordinary import SUFFIXES, OrdinaryImage
from fedscan.data.formats.source import Picture, Source
from fedscan.data.formats.volumes import MetaImage, Nifti
from fedscan.data.regions import Pixels

_FORMATS = {
    **dict.fromkeys(SUFFIXES, "ordinary"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    **dict.fromkeys((".mha", ".mhd", ".nrrd", ".nhdr", ".seg.nrrd"), "metaimage"),
    **dict.fromkeys((".tfrecords", ".npy"), "records"),
    **dict.fromkeys((".csv", ".json", ".raw", ".txt", ".xls", ".xlsx", ".xml", ".yaml", ".zraw"), ""),
}
_HEADERLESS_DICOM = (b"\x08\x00", b"\x02\x00", b"\x00\x08")  # Its first group number, in either byte order.

# Its warnings quote patients' attributes, and real archives set off thousands.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)


def format_of(path: Path) -> str:
    """Empty for a file that is no image. DICOM files often have no suffix, so their first bytes decide."""
    if (known := _FORMATS.get(_suffix(path))) is not None:
        return known
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(132)
            return "dicom" if start[128:] == b"DICM" or (start.startswith(_HEADERLESS_DICOM) and start[128:]) else ""
    return ""


def stem_of(path: Path) -> str:
    """A name such as 1.2.840.7 has no suffix to lose."""
    suffix = _suffix(path)
    return path.name[: -len(suffix)] if suffix in _FORMATS else path.name


def is_slicer_segmentation(path: Path) -> bool:
    return _suffix(path) == ".seg.nrrd"


def open_image(path: Path) -> Source:
    with as_issue(path):
        status = path.stat()
        return _open(path, status.st_size, status.st_ctime_ns)


def frames_of(case: Case, source: Source) -> list[Case]:
    """A case that names no frame of a volume or a clip stands for them all."""
    is_whole = case.frame is None and source.frames > 1
    return [case.at_frame(frame) for frame in range(source.frames)] if is_whole else [case]


def read_picture(case: Case, *, colour: bool = False) -> Picture:
    source = open_image(case.image)
    with as_issue(case.image):
        if (case.frame or 0) >= source.frames:
            raise ValueError(f"it has no frame {case.frame}")
        picture = source.read(case.frame or 0, colour=colour, window=case.window)
    if picture.values.dtype.kind == "f" and not np.isfinite(picture.values).all():
        raise UnusableFile(case.image, "holds values that are not numbers", "Export the image again.")
    return picture


def read_shape(path: Path) -> tuple[int, int]:
    """Without decoding. An unreadable file gives (1, 1), and turns up as a finding when it is read."""
    try:
        return open_image(path).shape
    except UnusableFile:
        return 1, 1


def read_image(case: Case, *, colour: bool = False) -> Pixels:
    """Values at the file's full depth, or in Hounsfield units or SUV, within the window."""
    values = np.ascontiguousarray(read_picture(case, colour=colour).values, np.float32)
    return np.dstack([values] * 3) if colour and values.ndim == 2 else values


def within_scan(values: NDArray[Any], path: Path) -> NDArray[Any]:
    """With all that lies outside an ultrasound's declared regions made black."""
    if format_of(path) != "dicom" or (area := open_image(path).scan_area()) is None:
        return values
    return np.where(area if values.ndim == 2 else area[..., None], values, values[area].min())


def read_channels(case: Case) -> Pixels:
    """A 2D case of several files, with its channels last."""
    channels = [read_image(replace(case, images=(image,))) for image in case.images]
    for image, values in zip(case.images, channels, strict=True):
        if values.shape != channels[0].shape:
            raise UnusableFile(image.files[0], "is not the size of its first channel", "Export all at one size.")
    return np.dstack(channels)


def to_8_bits(pixels: NDArray[Any], window: Window | None = None) -> NDArray[np.uint8]:
    low, high = window or (float(pixels.min()), float(pixels.max()))
    factor = 255 / (high - low or 1)
    return np.asarray(cv2.convertScaleAbs(np.asarray(pixels, np.float32), alpha=factor, beta=-low * factor), np.uint8)


@contextmanager
def as_issue(path: Path) -> Iterator[None]:
    try:
        yield
    except UnusableFile:
        raise
    except FileNotFoundError:
        raise UnusableFile(path, "file is missing", "Restore it, or correct its name where it is listed.") from None
    except Exception as error:  # Each decoder has errors of its own.
        detail = textwrap.shorten(str(error), 160) or type(error).__name__
        raise UnusableFile(path, "cannot be read as an image", "Copy or export it again.", detail) from None


@lru_cache(maxsize=3)  # A volume and its masks stay open while their slices are read.
def _open(path: Path, *version: int) -> Source:
    match format_of(path):
        case "dicom":
            from fedscan.data.formats.dicom_seg import open_dicom

            return open_dicom(path)
        case "nifti":
            return Nifti(path)
        case "metaimage":
            return MetaImage(path)
        case "records":
            from fedscan.data.formats.records import NumpyStack, TfRecords

            return NumpyStack(path) if _suffix(path) == ".npy" else TfRecords(path)
    return OrdinaryImage(path)


def _suffix(path: Path) -> str:
    name = path.name.lower()
    return next((suffix for suffix in (".nii.gz", ".seg.nrrd") if name.endswith(suffix)), path.suffix.lower())
