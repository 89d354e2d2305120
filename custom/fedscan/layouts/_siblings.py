"""Pairs `NAME.png` with `NAME_mask.png` and `NAME_mask_1.png` in the same folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder, folded, mask_without_image
from fedscan.data.images import stem_of

_MASK = re.compile(r"(.+)_mask(_\d+)?")


def masks_beside_images(folder: Folder) -> dict[tuple[Path, str], list[Path]]:
    """Keyed by the folder and the stem of the image that they are for."""
    masks = defaultdict(list)
    for file in folder.images:
        if match := _MASK.fullmatch(folded(stem_of(file))):
            masks[file.parent, match[1]].append(file)
    return masks


def name_of(image: Path) -> tuple[Path, str]:
    return image.parent, folded(stem_of(image))


def paired(folder: Folder, make: Callable[[Path, tuple[Path, ...]], Case | DataIssue]) -> Iterator[Case | DataIssue]:
    masks = masks_beside_images(folder)
    every_mask = {file for files in masks.values() for file in files}
    yield from (make(file, tuple(masks.pop(name_of(file), ()))) for file in folder.images if file not in every_mask)
    yield from (mask_without_image(files[0]) for files in masks.values())
