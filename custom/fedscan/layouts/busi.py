"""BUSI: a folder for each class, with `NAME_mask.png` and `NAME_mask_1.png` beside each image."""

from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import LESION_LABELS, NORMAL, Case, DataIssue
from fedscan.data.folder import Folder
from fedscan.layouts._siblings import paired

_CLASSES = (NORMAL, *LESION_LABELS)


def recognises(folder: Folder) -> bool:
    masks = folder.named(rf"({'|'.join(_CLASSES)})/[^/]+_mask\.png")
    return any(folder.locate(mask.parent, f"{mask.stem[: -len('_mask')]}.png").exists() for mask in masks)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    def case(image: Path, masks: tuple[Path, ...]) -> Case | DataIssue:
        if (label := image.parent.name.lower()) in _CLASSES:
            return Case.of(image=image, masks=masks, label=label, split=folder.split_of(image))
        return DataIssue(file=image, cause="is in no class folder", fix=f"Move it to one of {', '.join(_CLASSES)}.")

    return paired(folder, case)
