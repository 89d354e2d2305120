"""A volume, its grid and its labels."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]  # One in each row.
Plane = NDArray[np.float64]  # Rows: the first pixel's place, and the steps along the first and the second axis.

LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # DICOM and ITK count toward the left and the back.
SAME_PLACE_VOXELS = 0.02  # Headers round their numbers, and NIfTI's are single precision.


@dataclass(frozen=True, eq=False)
class Grid:
    """Where a volume's voxels are. Compare two with `matches`."""

    shape: tuple[int, int, int]
    affine: NDArray[np.float64]  # 4×4, from a voxel's index to RAS millimetres.

    @classmethod
    def of(cls, shape: ArrayLike, origin: ArrayLike, steps: ArrayLike) -> Self:
        """`steps` has a row for each axis."""
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = np.transpose(steps), origin
        return cls(tuple(np.asarray(shape, int).tolist()), affine)

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        return tuple(np.linalg.norm(self.steps, axis=1).tolist())

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.steps))) / 1000

    @property
    def steps(self) -> Points:
        """From one voxel to the next, along each axis."""
        return self.affine[:3, :3].T

    @property
    def corners(self) -> Points:
        """The indices of the eight corner voxels."""
        return np.array(list(itertools.product(*((0, size - 1) for size in self.shape))), float)

    def places(self, indices: ArrayLike) -> Points:
        return np.asarray(indices) @ self.steps + self.affine[:3, 3]

    def indices(self, places: Points) -> Points:
        return (places - self.affine[:3, 3]) @ np.linalg.inv(self.steps)

    def holds(self, places: Points) -> NDArray[np.bool_]:
        half = np.divide(self.shape, 2)
        return np.asarray((np.abs(self.indices(places) + 0.5 - half) <= half).all(axis=-1))

    def plane(self, z: int) -> Plane:
        return np.array([self.places((0, 0, z)), *self.steps[:2]])

    def matches(self, other: Grid) -> bool:
        error = np.abs(other.indices(self.places(self.corners)) - self.corners).max()
        return self.shape == other.shape and bool(error < SAME_PLACE_VOXELS)


@dataclass(frozen=True, eq=False)
class Volume:
    """One scan, in real-world values such as Hounsfield units or SUV, with no window applied."""

    channels: list[NDArray[Any]]  # Each on the grid: int16 where that is exact, and otherwise float32.
    grid: Grid  # The first image's own, in its file's order of voxels. For DICOM: column, row, slice by position.
    modality: str = ""
    slices: tuple[tuple[Path, int], ...] = ()  # For DICOM, the file and frame at, or else nearest to, each Z.
    caveats: tuple[str, ...] = ()  # Fixed phrases, for what was handled but should be named.


class LabelLayer(NamedTuple):
    """Structures that do not overlap, on their volume's grid."""

    values: NDArray[Any]  # Unsigned. Zero is background.
    names: dict[int, str]  # In lower case, for each value that the file names, even if it marks nothing.
    numbers: dict[int, int]  # The file's own number for each value's structure. Empty if those are the values.
    is_cut_off: bool = False  # The file marks places outside the image.


def normal_of(plane: Plane) -> NDArray[np.float64]:
    normal = np.cross(plane[1], plane[2])
    return normal / np.linalg.norm(normal)
