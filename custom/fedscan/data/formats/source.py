"""What every reader gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import UnusableFile, Window

MAX_PIXELS = 80_000_000  # In one image: three times a full-size mammogram.
MAX_VOXELS = 1_000_000_000  # In a volume or a clip: 3,800 slices of 512×512.


@dataclass(frozen=True, slots=True)
class Picture:
    """Rows, then columns, then any colours. Higher is brighter."""

    values: NDArray[Any]
    window: Window | None = None
    caveat: str = ""  # A fixed phrase, for an image that is usable but not quite as it should be.
    is_colour: bool = False  # Much of the file is in colour, whether or not it was read so.


class Palette(NamedTuple):
    """An indexed picture's pixels, and each index's red, green and blue."""

    indices: NDArray[np.uint8]
    colours: NDArray[np.uint8]


class Source(ABC):
    """An open file. Opening it checks the size that it declares, and need decode nothing."""

    shape = (1, 1)
    frames = 1
    is_one_patient = True  # False for a file of records.
    is_series_mask = False  # It marks slices in many files, as a DICOM SEG does.
    is_lossy = False
    series = ""
    modality = ""  # In lower case.
    axes = ""  # A volume's orientation.

    @abstractmethod
    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture: ...

    def read_mask(self, image: Source, frame: int) -> NDArray[Any]:
        """This file's value at each pixel of that frame of the image, or its red, green and blue."""
        return self.read(frame, colour=False, window=None).values

    def read_segments(self, image: Source, frame: int) -> dict[str, NDArray[np.bool_]]:
        """What a mask of a whole series marks on that frame of the image, by name."""
        raise NotImplementedError

    def scan_area(self) -> NDArray[np.bool_] | None:
        """The pixels that hold the scan, if the file says that the rest is a screen's text and scales."""
        return None

    def read_palette(self, frame: int) -> Palette | None:
        """A mask's, if its indices can be class numbers."""
        return None

    def _declare(self, path: Path, rows: int, columns: int, frames: int = 1) -> None:
        if rows * columns > MAX_PIXELS or rows * columns * frames > MAX_VOXELS:
            detail = f"{columns}×{rows}×{frames}; the limits are {MAX_PIXELS:,} an image and {MAX_VOXELS:,} a file"
            raise UnusableFile(path, "declares too many pixels", "Export it again, or in smaller parts.", detail)
        self.shape = rows, columns

    def position(self, frame: int) -> float:
        """Orders the slices of a series."""
        return frame


def wrong_size(mask: Path, shape: tuple[int, ...], image_shape: tuple[int, ...]) -> UnusableFile:
    ours, theirs = ("×".join(map(str, size[::-1])) + " slices" * (len(size) == 1) for size in (shape, image_shape))
    return UnusableFile(
        mask, "mask is not the size of its image", "Export both at one size.", f"mask {ours}, image {theirs}"
    )


def windowed(values: NDArray[Any], window: Window | None) -> Picture:
    return Picture(np.clip(values, *window) if window else values, window)


def shows_colour(rgb: NDArray[Any]) -> bool:
    """A Doppler box or a coloured note does not make a grey image a colour one."""
    sample = rgb[:: len(rgb) // 16 or 1, :: rgb.shape[1] // 16 or 1, :3]
    return bool(np.mean(np.ptp(sample, axis=2) > 0.04 * sample.max()) > 0.25)


def to_grey(rgb: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(rgb @ np.array([0.299, 0.587, 0.114], np.float32), np.float32)
