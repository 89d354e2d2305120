"""Files that hold a whole volume: NIfTI, NRRD, MetaImage and nnU-Net's 3D TIFF."""

import gzip
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import UnusableFile
from fedscan.data.images import format_of, stem_of
from fedscan.data.volumes.volume import LPS_TO_RAS, Grid
from fedscan.data.volumes.voxels import check_size

_MM_IN_NIFTI_UNIT = {1: 1000, 3: 0.001}  # Metres and microns.


class VolumeFile(ABC):
    """An open file. Opening it reads only the header."""

    grid: Grid
    frames: int  # The length of a fourth axis: channels, colours, times or layers.
    is_colour: bool
    is_placed = True  # False if the file does not say how it lies in the patient.

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fields: dict[str, str] = {}  # The header's free text.

    @abstractmethod
    def slices(self, frame: int) -> Iterator[NDArray[Any]]:
        """Real-world values, as (X, Y)."""

    def check(self) -> None:
        check_size(self.path, (*self.grid.shape, self.frames))
        if not (np.isfinite(self.grid.affine).all() and self.grid.voxel_ml > 0):
            fix = "Export it again with its spacing and orientation."
            raise UnusableFile(self.path, "header's geometry is impossible", fix)


@contextmanager
def open_file(path: Path) -> Iterator[VolumeFile]:
    path.stat()  # ITK has no error of its own for a missing file.
    with ExitStack() as streams:
        if format_of(path) == "nifti":
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
            yield _Nifti(path, streams.enter_context(opener(path, "rb")))
        else:
            yield _Tiff(path) if is_tiff(path) else _ItkFile(path)


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff")


def tiff_spacing(path: Path) -> list[float] | None:
    """As (X, Y, Z). nnU-Net lists it from the pages to the columns, in CASE.json beside CASE_0000.tif."""
    for stem in (re.sub(r"_\d{4}$", "", stem_of(path)), stem_of(path)):
        if (beside := path.with_name(f"{stem}.json")).is_file() and (
            spacing := json.loads(beside.read_bytes()).get("spacing")
        ):
            return [float(step) for step in reversed(spacing)]
    return None


def write_nifti(path: Path, labels: NDArray[Any], grid: Grid) -> None:
    """Only the sform can hold a tilted gantry's shear. The qform is then the nearest grid without it."""
    import nibabel

    if labels.shape != grid.shape or labels.min() < 0:
        raise ValueError(f"{path}: labels must be unsigned and of the grid's shape {grid.shape}, not {labels.shape}")
    image = nibabel.Nifti1Image(labels.astype(np.min_scalar_type(int(labels.max())), copy=False), grid.affine)
    image.set_qform(grid.affine, "scanner")
    image.set_sform(grid.affine, "scanner")
    image.header.set_xyzt_units("mm")
    nibabel.save(image, path)  # It compresses at the fastest level.


class _Nifti(VolumeFile):
    def __init__(self, path: Path, stream: Any) -> None:
        import nibabel  # Each library loads only when its format turns up.

        super().__init__(path)
        image = cast(Any, nibabel.load(path)).from_stream(stream)
        header, shape = image.header, (*image.shape, 1, 1)
        affine = image.affine.copy()
        affine[:3] *= _MM_IN_NIFTI_UNIT.get(int(header["xyzt_units"]) % 8, 1)
        self.grid = Grid(tuple(map(int, shape[:3])), affine)  # type: ignore[arg-type]
        self.is_placed = bool(header["sform_code"] or header["qform_code"])
        self._colours = image.get_data_dtype().names
        self.frames = len(self._colours) if self._colours else math.prod(shape[3:])
        is_vector = shape[3] == 1 and self.frames in (3, 4)
        self.is_colour = bool(self._colours) or (is_vector and image.get_data_dtype() == np.uint8)
        self._stream, self._stored = stream, image.dataobj

    def slices(self, frame: int) -> Iterator[NDArray[Any]]:
        stored = self._stored.reshape((*self.grid.shape, 1 if self._colours else self.frames))
        for z in range(self.grid.shape[2]):
            yield stored[:, :, z, 0][self._colours[frame]] if self._colours else stored[:, :, z, frame]
        if frame == self.frames - 1:
            self._stream.read(1)  # gzip tests its checksum only at the end.


class _ItkFile(VolumeFile):
    def __init__(self, path: Path) -> None:
        import SimpleITK

        super().__init__(path)
        self._library, self._reader = SimpleITK, SimpleITK.ImageFileReader()
        reader = self._reader
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        size, axes = (*reader.GetSize(), 1), reader.GetDimension()
        steps, origin, spatial = np.eye(3), np.zeros(3), min(axes, 3)
        scaled = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
        steps[:spatial, :spatial], origin[:spatial] = scaled.T[:3, :3], reader.GetOrigin()[:3]
        self.grid = Grid.of(size[:3], origin * LPS_TO_RAS, steps * LPS_TO_RAS)
        self._components = reader.GetNumberOfComponents()
        self.frames = math.prod(size[3:]) * self._components
        self.is_colour = self.frames in (3, 4) and reader.GetPixelID() == SimpleITK.sitkVectorUInt8
        self.fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}

    @cached_property
    def _image(self) -> Any:
        return self._reader.Execute()

    def slices(self, frame: int) -> Iterator[NDArray[Any]]:
        """Copies, since a view dies with its image."""
        stored = self._library.GetArrayViewFromImage(self._image).reshape(-1, *self.grid.shape[::-1], self._components)
        time, component = divmod(frame, self._components)
        for values in stored[time, ..., component]:
            yield values.copy().T


class _Tiff(_ItkFile):
    is_placed = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.grid = Grid.of(self.grid.shape, (0, 0, 0), np.diag(LPS_TO_RAS * (tiff_spacing(path) or 1)))
