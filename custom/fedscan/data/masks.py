"""Reads the masks of a 2D image: which pixels they mark, and with which value or colour."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import Case, UnusableFile
from fedscan.data.formats.source import wrong_size
from fedscan.data.images import as_issue, open_image, read_image
from fedscan.data.label_maps import LabelMap, combine, count_values, region_layers
from fedscan.data.regions import Mask, Pixels
from fedscan.data.volumes import LabelLayer

_HIGHEST_CLASS_NUMBER = 32  # A mask that goes no higher has no room for a soft edge.


def read_labels(case: Case, shape: tuple[int, ...]) -> LabelMap:
    regions = list(region_layers(case, shape))
    if regions and not any(layer.values.any() for layer in regions):
        raise UnusableFile(case.image, "its marked region lies outside it", "Correct the coordinates.")
    return combine(case, shape, ((path, _read_layer(path, case, shape)) for path in case.masks), regions)


def read_mask(case: Case, shape: tuple[int, ...]) -> Mask:
    """Everything that any of the case's masks and regions marks."""
    return read_labels(case, shape).marked


def read_case(case: Case) -> tuple[Pixels, Mask]:
    image = read_image(case)
    return image, read_mask(case, image.shape)


def _read_layer(path: Path, case: Case, shape: tuple[int, ...]) -> LabelLayer:
    assert case.label_map
    image, source = open_image(case.image), open_image(path)
    if not source.is_series_mask and source.frames != (frames := image.frames):
        raise wrong_size(path, (source.frames,), (frames,))
    with as_issue(path):
        strength = source.read_mask(image, case.frame or 0)
    if strength.shape != shape:
        raise wrong_size(path, strength.shape, shape)
    if source.axes and image.axes and source.axes != image.axes:
        raise UnusableFile(path, "mask is not oriented as its image is", "Export both in one orientation.")
    if strength.dtype == bool:
        return _binary(strength.view(np.uint8) > 0)  # Pillow's True is the byte 255.
    if not strength.any() or (not case.label_map.structures and _is_soft(strength, source.is_lossy)):
        return _binary(strength > max(0, strength.max()) / 2)
    if not source.has_colours:
        return LabelLayer(strength.clip(0).astype(np.uint8 if strength.max() < 256 else np.uint32), {}, {})
    if case.label_map.colours_are_one_class:
        return _binary(strength > 0)
    with as_issue(path):
        values, names = source.read_classes(case.frame or 0, strength > 0)
    return LabelLayer(values, names, dict.fromkeys(names, 0))


def _binary(marked: Mask) -> LabelLayer:
    return LabelLayer(marked.view(np.uint8), {}, {})


def _is_soft(strength: NDArray[Any], is_lossy: bool) -> bool:
    """Whether its lesser values are a blurred edge or compression noise. Classes fill areas, and those do not."""
    peak = strength.max()
    if strength.dtype.kind == "f" and (strength != np.rint(strength)).any():
        return True
    if peak <= _HIGHEST_CLASS_NUMBER or (strength.dtype == np.uint8 and len(count_values(strength)) == 1):
        return False
    here = strength[:-1, :-1]
    is_lesser = (here > 0) & (here < peak)
    is_flat = is_lesser & (here == strength[1:, :-1]) & (here == strength[:-1, 1:])
    return is_lossy or bool(2 * is_flat.sum() < is_lesser.sum())
