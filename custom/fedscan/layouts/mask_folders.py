"""`images/` beside `masks/`, paired by name. Folders named train, val or test, above or below, give the split."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import LESION_LABELS, NORMAL, Case, DataIssue
from fedscan.data.folder import Folder, folded, mask_without_image
from fedscan.data.images import stem_of

PRECEDENCE = 2

_ROLES = {
    **dict.fromkeys(("images", "image", "imgs", "img", "imagestr"), "image"),
    **dict.fromkeys(("masks", "mask", "labels", "labelstr", "segmentations", "annotations", "gt"), "mask"),
}
_MASK_ENDING = re.compile(r"[_-](mask|seg|segmentation|gt|label)([_-]?\d+)?$")

_Name = tuple[str, ...]


def recognises(folder: Folder) -> bool:
    return all(_by_name(folder, role) for role in ("mask", "image"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    images = _by_name(folder, "image")
    masks: dict[_Name, list[Path]] = defaultdict(list)
    for name, files in _by_name(folder, "mask").items():
        masks[name if name in images else (*name[:-1], _MASK_ENDING.sub("", name[-1]))] += files
    for name, (image, *namesakes) in images.items():
        own_masks = tuple(masks.pop(name, ()))
        label = next((part for part in name[:-1] if part in (NORMAL, *LESION_LABELS)), "")
        if namesakes:
            cause = "shares its name with another image"
            yield from (DataIssue(file=file, cause=cause, fix="Rename one.") for file in (image, *namesakes))
        elif own_masks or label == NORMAL:
            yield Case.of(image=image, masks=own_masks, label=label, split=folder.split_of(image))
        else:
            yield DataIssue(file=image, cause="has no mask", fix="Add one, all black if there is no lesion.")
    yield from (mask_without_image(files[0]) for files in masks.values())


def _by_name(folder: Folder, role: str) -> dict[_Name, list[Path]]:
    """Files keyed by their lower-case path, less the suffix and the folder that gives their role."""
    found = defaultdict(list)
    for file in folder.images:
        parts = folder.folders_of(file)
        marker = next((index for index in reversed(range(len(parts))) if parts[index] in _ROLES), None)
        if marker is not None and _ROLES[parts.pop(marker)] == role:
            stem = folded(stem_of(file))
            is_nnunet = file.parent.name.lower() == "imagestr"  # It numbers each image's channel.
            found[(*parts, stem.removesuffix("_0000") if is_nnunet else stem)].append(file)
    return found
