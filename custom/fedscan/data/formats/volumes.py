"""NIfTI and MetaImage. Slices keep the file's own order of voxels, with its first axis across."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from numpy.typing import NDArray

from fedscan.data.case import Window
from fedscan.data.formats.source import Picture, Source, to_grey, windowed


class Nifti(Source):
    def __init__(self, path: Path) -> None:
        import nibabel  # Each library loads only when its format turns up.

        self._file = cast(Any, nibabel.load(path))
        columns, rows, *rest = self._file.shape
        self.frames = math.prod(rest)
        self._declare(path, rows, columns, self.frames)
        self.axes = str(nibabel.aff2axcodes(self._file.affine))

    @cached_property
    def _stored(self) -> NDArray[Any]:
        """Unscaled, since the scaled volume can be four times the size."""
        return self._file.dataobj.get_unscaled().reshape(*self._file.shape[:2], -1, order="F")

    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture:
        scaling = self._file.dataobj
        return windowed(self._stored[..., frame].T * float(scaling.slope) + float(scaling.inter), window)


class MetaImage(Source):
    def __init__(self, path: Path) -> None:
        import SimpleITK

        self._library, self._reader = SimpleITK, SimpleITK.ImageFileReader()
        self._reader.SetFileName(str(path))
        self._reader.ReadImageInformation()
        self._columns, self._rows, *rest = self._reader.GetSize()
        self.frames = math.prod(rest)
        self._declare(path, self._rows, self._columns, self.frames * self._reader.GetNumberOfComponents())

    @cached_property
    def _stored(self) -> NDArray[Any]:
        stored = self._library.GetArrayFromImage(self._reader.Execute())
        return stored.reshape(self.frames, self._rows, self._columns, -1)

    def read(self, frame: int, *, colour: bool, window: Window | None) -> Picture:
        values = self._stored[frame]
        if values.shape[2] == 1:
            return windowed(values[..., 0], window)
        return windowed(values[..., :3] if colour else to_grey(values[..., :3]), window)
