"""Pairs `NAME.png` with `NAME_mask.png`, `NAME_mask_1.png` or `mask_NAME.png` in the same folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder, folded, mask_without_image
from fedscan.data.images import format_of, stem_of
from fedscan.layouts._mask_names import identity, is_called_a_mask, without_mask_ending

_MASK = re.compile(r"(.+)_mask(_\d+)?")
_CALLED_A_MASK = re.compile(r"^(mask|seg|segmentation|gt)(?![a-z])|(?<![a-z])(mask|seg|segmentation|gt)[-_]?\d*$")
_LAST_WORD = re.compile(r"(.+)[-_ .]([^\W\d_]+)")


def masks_beside_images(folder: Folder) -> dict[tuple[Path, str], list[Path]]:
    """Keyed by the folder and the stem of the image that they are for."""
    masks, others, endings = defaultdict(list), [], []
    for file in folder.images:
        if match := _MASK.fullmatch(stem := folded(stem_of(file))):
            masks[file.parent, match[1]].append(file)
        elif _CALLED_A_MASK.search(stem) and format_of(file) == "ordinary":
            others.append(file)
        elif (match := _LAST_WORD.fullmatch(stem)) and is_called_a_mask(match[2], folder):
            endings.append((file, (file.parent, match[1])))
    names = set(map(name_of, folder.images)) if endings else set()
    for file, own in endings:
        if own in names and format_of(file) == "ordinary":
            masks[own].append(file)
    if others:
        by_name: dict[object, list[Path]] = defaultdict(list)
        for image in sorted(set(folder.images).difference(others, *masks.values())):
            for name in set(_names(image)):
                by_name[name].append(image)
        for file in others:
            fitting = next((by_name[name] for name in _names(file) if by_name[name]), [])
            masks[name_of(fitting[0]) if len(fitting) == 1 else (file.parent, file.name)].append(file)
    return masks


def _names(file: Path) -> list[tuple[Path, str, tuple[str, ...]]]:
    """The words that say whose it is, and then only its numbers."""
    words = identity(without_mask_ending(folded(stem_of(file))))
    numbers = tuple(word for word in identity(stem_of(file)) if word.isdecimal())
    return [(file.parent, "words", identity(stem_of(file))), (file.parent, "words", words)] + [
        (file.parent, "numbers", numbers)
    ] * bool(numbers)


def name_of(image: Path) -> tuple[Path, str]:
    return image.parent, folded(stem_of(image))


def paired(folder: Folder, make: Callable[[Path, tuple[Path, ...]], Case | DataIssue]) -> Iterator[Case | DataIssue]:
    masks = masks_beside_images(folder)
    every_mask = {file for files in masks.values() for file in files}
    yield from (make(file, tuple(masks.pop(name_of(file), ()))) for file in folder.images if file not in every_mask)
    yield from (mask_without_image(files[0]) for files in masks.values())
