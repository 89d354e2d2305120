"""Reads the masks and regions of a 2D image as one label map."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from fedscan.data.case import Case, UnusableFile
from fedscan.data.images import as_issue, format_of, open_image, read_image
from fedscan.data.label_maps import LabelMap, combine, region_layers
from fedscan.data.mask_files import MaskFile
from fedscan.data.regions import Mask, Pixels
from fedscan.data.volumes import LabelLayer


def read_mask_files(case: Case, shape: tuple[int, ...]) -> list[MaskFile]:
    return [MaskFile.read(path, case, shape) for path in case.masks if not open_image(path).is_series_mask]


def read_labels(case: Case, shape: tuple[int, ...], files: Sequence[MaskFile] = ()) -> LabelMap:
    """`files` are its masks, if they have been read already."""
    regions = list(region_layers(case, shape))
    if regions and not any(layer.values.any() for layer in regions):
        raise UnusableFile(case.image, "its marked region lies outside it", "Correct the coordinates.")
    meaning = case.label_map
    layers = ((file.path, file.layer(meaning)) for file in files or read_mask_files(case, shape) if meaning)
    return combine(case, shape, chain(layers, _segments(case)), regions)


def read_mask(case: Case, shape: tuple[int, ...]) -> Mask:
    """Everything that any of the case's masks and regions marks."""
    return read_labels(case, shape).marked


def read_case(case: Case) -> tuple[Pixels, Mask]:
    image = read_image(case)
    return image, read_mask(case, image.shape)


def _segments(case: Case) -> Iterator[tuple[Path, LabelLayer]]:
    for path in (path for path in case.masks if format_of(path) == "dicom" and open_image(path).is_series_mask):
        with as_issue(path):
            segments = open_image(path).read_segments(open_image(case.image), case.frame or 0)
        for name, marked in segments.items():
            yield path, LabelLayer(marked.view(np.uint8), {1: name}, {1: int(name == "1")})
