"""Pascal VOC's segmentations, as CVAT exports them too: `SegmentationClass/`, and `labelmap.txt` to name colours."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedscan.data.case import Case, DataIssue, LabelMapRef, Structure
from fedscan.data.folder import Folder, has_no_mask, mask_without_image
from fedscan.data.images import stem_of
from fedscan.data.mask_values import colour_values
from fedscan.errors import DataError
from fedscan.files import read_text
from fedscan.layouts._boxes import ImagesByStem
from fedscan.layouts._image_sets import ImageSets

_CLASSES, _OBJECTS = "segmentationclass", "segmentationobject"


def recognises(folder: Folder) -> bool:
    return bool(folder.named(rf"{_CLASSES}/.+"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    masks = [file for file in folder.images if _CLASSES in folder.folders_of(file)]
    images = [file for file in folder.images if not {_CLASSES, _OBJECTS} & set(folder.folders_of(file))]
    by_stem, sets, meaning = ImagesByStem(images), ImageSets(folder, "segmentation"), _meaning(folder)
    paired = {}
    for mask in masks:
        if image := by_stem.nearest(mask.name, mask):
            paired[image] = mask
        else:
            yield mask_without_image(mask)
    for image in images:
        case = Case.of(image, split=sets.split_of(stem_of(image)) or folder.split_of(image))
        yield (
            replace(case, label_map=meaning._replace(files=(paired[image],))) if image in paired else has_no_mask(image)
        )


def _meaning(folder: Folder) -> LabelMapRef:
    if not folder.named(r"labelmap\.txt"):
        return LabelMapRef(())
    colours = _colours(folder.only(r"labelmap\.txt"))
    background, ignore = colours.pop("background", 0), colours.pop("ignored", None)
    structures = tuple(Structure(name, (value,), number) for number, (name, value) in enumerate(colours.items(), 1))
    return LabelMapRef((), structures, ignore, background=background, by_colour=True)


def _colours(path: Path) -> dict[str, int]:
    colours = {}
    for line in filter(str.strip, read_text(path, limit_mb=1).splitlines()):
        if not line.startswith("#"):
            try:
                name, rgb = line.split(":")[:2]
                colours[name.strip().lower()] = int(colour_values(np.array(rgb.split(","), np.uint8)))
            except ValueError, OverflowError:
                raise DataError(f"{path}: '{line[:60]}' is not NAME:RED,GREEN,BLUE. Correct it.") from None
    return colours
