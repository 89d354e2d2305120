"""The names that people give to mask files, and to folders of them."""

import re
from pathlib import Path

from fedscan.data.folder import Folder, folded
from fedscan.data.images import is_slicer_segmentation, stem_of
from fedscan.data.naming import IMAGE_WORDS
from fedscan.data.split_names import words_in

MASK_FOLDERS = ("masks", "mask", "labels", "labelstr", "segmentations", "annotations", "gt")
_MASK_WORDS = {"mask", "masks", "seg", "segmentation", "segmentations", "gt", "label", "labels", "labelmap"}
_ANY_MASK_WORD = _MASK_WORDS | {"ground", "truth", "groundtruth", "annotation", "annotations", "anno", "manual"}
_MASK_ENDING = re.compile(r"[_-](mask|seg|segmentation|gt|label)([_-]?\d+)?$")


def without_mask_ending(stem: str) -> str:
    return _MASK_ENDING.sub("", stem)


def identity(name: str) -> tuple[str, ...]:
    """The words of a name that say whose it is: `volume-3` and `segmentation_3` have the same."""
    return tuple(word for word in _words(name) if word not in _ANY_MASK_WORD and word not in IMAGE_WORDS)


def is_called_a_mask(name: str, folder: Folder) -> bool:
    """By its last word, as `Ground Truth` and `lung_masks` are, or by the dataset's answers."""
    words = [word for word in _words(name) if not word.isdecimal()]
    return folder.answers.mask_names in (name, *words[-1:]) or not _ANY_MASK_WORD.isdisjoint(words[-1:])


def is_in_mask_folder(file: Path, folder: Folder) -> bool:
    return any(name in (*MASK_FOLDERS, "labelsva", "labelsts") for name in folder.folders_of(file)[-1:])


def is_volume_mask(file: Path, folder: Folder) -> bool:
    """A file in a format for volumes, which its name or its folder's calls a mask."""
    if not folder.is_volume_format(file):
        return False
    words = [word for word in _words(stem_of(file)) if not word.isdecimal()]
    is_called_one = not _MASK_WORDS.isdisjoint(words[:1] + words[-1:]) or folder.answers.mask_names in words[-1:]
    return is_called_one or is_slicer_segmentation(file) or is_in_mask_folder(file, folder)


def _words(name: str) -> list[str]:
    return words_in(folded(name))
