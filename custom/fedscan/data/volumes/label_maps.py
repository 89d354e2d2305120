"""Masks from files of voxels: plain label maps, and 3D Slicer's segmentations with their names and layers."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import UnusableFile
from fedscan.data.formats.source import wrong_size
from fedscan.data.volumes.files import VolumeFile, is_tiff
from fedscan.data.volumes.placing import check_inside, marked_places, place_labels
from fedscan.data.volumes.volume import LPS_TO_RAS, Grid, LabelLayer
from fedscan.data.volumes.voxels import stack_labels

_DEFAULT_AFFINES = (np.eye(4), np.diag([*LPS_TO_RAS, 1]))  # What nibabel's users and ITK's write for a bare array.


def read_label_map(file: VolumeFile, grid: Grid) -> Iterator[LabelLayer]:
    file.check()
    names, numbers = _slicer_segments(file.fields)
    if file.frames > 1 and not names:
        fix = "Export one label map with a number for each structure, or a file for each."
        raise UnusableFile(file.path, "mask has colours or a fourth axis", fix)
    if max(names, default=0) >= file.frames:
        raise ValueError("it names a segment in a layer that it lacks")
    own = _grid_of(file, grid)
    for layer in range(file.frames):
        placed = placed_mask(file.path, stack_labels(file.path, own.shape, file.slices(layer)), own, grid)
        yield placed._replace(names=names[layer], numbers=numbers[layer])


def placed_mask(path: Path, labels: NDArray[Any], own: Grid, grid: Grid) -> LabelLayer:
    is_inside = grid.holds(own.places(own.corners)).all() or check_inside(path, marked_places(labels, own), grid)
    return LabelLayer(place_labels(labels, own, grid), {}, {}, not is_inside)


def _grid_of(file: VolumeFile, grid: Grid) -> Grid:
    own = file.grid
    if is_tiff(file.path):  # The format has no geometry to disagree with the image's.
        if own.shape != grid.shape:
            raise wrong_size(file.path, own.shape[::-1], grid.shape[::-1])
        return grid
    is_bare = not file.is_placed or any(np.allclose(own.affine, affine) for affine in _DEFAULT_AFFINES)
    if is_bare and own.shape == grid.shape and not own.matches(grid):
        fix = "Save it with its image's header: nibabel's Nifti1Image(mask, image.affine), or ITK's CopyInformation."
        raise UnusableFile(file.path, "mask's header has lost its image's geometry", fix)
    return own


def _slicer_segments(fields: Mapping[str, str]) -> tuple[dict[int, dict[int, str]], dict[int, dict[int, int]]]:
    """Names and numbers, by layer and then value. Before Slicer 4.11, each segment had a layer, and no number."""
    names: dict[int, dict[int, str]] = defaultdict(dict)
    numbers: dict[int, dict[int, int]] = defaultdict(dict)
    for index in itertools.count():
        name = fields.get(f"Segment{index}_Name") or fields.get(f"Segment{index}_ID")
        if name is None:
            break
        layer, number = int(fields.get(f"Segment{index}_Layer", index)), fields.get(f"Segment{index}_LabelValue")
        value = int(number or 1)
        names[layer][value], numbers[layer][value] = name.strip().lower(), int(number or index + 1)
    return names, numbers
