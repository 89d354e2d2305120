"""BUSI: a folder for each class, with `NAME_mask.png` and `NAME_mask_1.png` beside each image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import LESION_LABELS, NORMAL, Case, Finding
from fedscan.data.folder import Folder, mask_without_image

_MASK = re.compile(r"(.+)_mask(_\d+)?", re.IGNORECASE)
_CLASSES = (NORMAL, *LESION_LABELS)


def recognises(folder: Folder) -> bool:
    return any(_MASK.fullmatch(file.stem) and file.parent.name.lower() in _CLASSES for file in folder.images)


def list_cases(folder: Folder) -> Iterator[Case | Finding]:
    masks: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    images = []
    for file in folder.images:
        if match := _MASK.fullmatch(file.stem):
            masks[file.parent, match[1].lower()].append(file)
        else:
            images.append(file)
    for image in images:
        label = image.parent.name.lower()
        if label in _CLASSES:
            yield Case(image=image, masks=tuple(masks.pop((image.parent, image.stem.lower()), ())), label=label)
        else:
            yield Finding(file=image, cause="is in no class folder", fix=f"Move it to one of {', '.join(_CLASSES)}.")
    yield from (mask_without_image(paths[0]) for paths in masks.values())
