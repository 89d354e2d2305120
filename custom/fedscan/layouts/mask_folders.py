"""`images/` beside `masks/`, paired by name. Folders named train, val or test, above or below them, give the split."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import LESION_LABELS, NORMAL, Case, Finding
from fedscan.data.folder import Folder, mask_without_image
from fedscan.data.manifest import SPLIT_SPELLINGS

PRECEDENCE = 1

_ROLES = {
    **dict.fromkeys(("images", "image", "imgs", "img"), "image"),
    **dict.fromkeys(("masks", "mask", "labels", "segmentations", "annotations", "gt"), "mask"),
}
_MASK_ENDING = re.compile(r"[_-](mask|seg|segmentation|gt|label)([_-]?\d+)?$")

_Name = tuple[str, ...]


def recognises(folder: Folder) -> bool:
    return all(_by_name(folder, role) for role in ("image", "mask"))


def list_cases(folder: Folder) -> Iterator[Case | Finding]:
    images = _by_name(folder, "image")
    masks: dict[_Name, list[Path]] = defaultdict(list)
    for name, files in _by_name(folder, "mask").items():
        masks[name if name in images else (*name[:-1], _MASK_ENDING.sub("", name[-1]))] += files
    for name, files in images.items():
        own_masks = tuple(masks.pop(name, ()))
        if len(files) > 1:
            yield from (
                Finding(file=file, cause="shares its name with another image", fix="Rename one.") for file in files
            )
        else:
            label = next((part for part in name[:-1] if part in (NORMAL, *LESION_LABELS)), "")
            split = next(filter(None, map(SPLIT_SPELLINGS.get, name[:-1])), None)
            if own_masks or label == NORMAL:
                yield Case(image=files[0], masks=own_masks, label=label, split=split)
            else:
                yield Finding(file=files[0], cause="has no mask", fix="Add one, all black if there is no lesion.")
    yield from (mask_without_image(files[0]) for files in masks.values())


def _by_name(folder: Folder, role: str) -> dict[_Name, list[Path]]:
    """Files keyed by their lower-case path, less the suffix and the folder that gives their role."""
    found = defaultdict(list)
    for file in folder.images:
        parts = [part.lower() for part in file.relative_to(folder.root).parts[:-1]]
        marker = next((index for index in reversed(range(len(parts))) if parts[index] in _ROLES), None)
        if marker is not None and _ROLES[parts.pop(marker)] == role:
            found[(*parts, file.stem.lower())].append(file)
    return found
