"""Notices masks that would be learnt as images, because nothing in their paths calls them masks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fedscan.config.answers import NONE
from fedscan.data.case import Case, DataIssue, UnusableFile, open_question
from fedscan.data.folder import Folder
from fedscan.data.images import format_of, open_image, read_image, stem_of
from fedscan.data.split_names import words_in
from fedscan.errors import DataError

_SAMPLES = 3
_MOST_TONES = 16


def unknown_masks(listing: Sequence[Case | DataIssue], folder: Folder) -> Iterator[DataIssue]:
    """Some files have a folder or an ending in common, few tones, and the names of other images."""
    cases = [item for item in listing if isinstance(item, Case)]
    if (given := folder.answers.mask_names) == NONE or any(case.is_marked for case in cases):
        return
    if given:
        raise DataError(f"{folder.root}: no mask called '{given}' fits an image. Pair them in a manifest.")
    words = {case.image: words_in(stem_of(case.image)) for case in cases if format_of(case.image) != "dicom"}
    by_folder, by_ending = defaultdict(list), defaultdict(list)
    for file, each in words.items():
        by_folder["".join(folder.folders_of(file)[-1:])].append(file)
        by_ending["".join(each[1:][-1:])].append(file)
    for are_endings, kinds in enumerate((by_folder, by_ending)):
        for name, files in kinds.items():
            if name and not (are_endings and name.isdecimal()) and len(words) / 5 <= len(files) < len(words):
                own = {file: _numbers(words[file][: -1 if are_endings else None]) for file in files}
                others = {_numbers(each): file for file, each in words.items() if file not in own}
                pairs = [(file, others[key]) for file, key in own.items() if key in others]
                if 2 * len(pairs) > len(files) and _are_masks_and_images(pairs[:_SAMPLES], folder):
                    answer = "mask_names: '{}'".format(name.replace("'", "''"))
                    yield open_question(files[0], "some images look like masks", answer, f"If not, write {NONE}.")
                    return


def has_few_tones(file: Path) -> bool:
    try:
        values = read_image(Case.of(file, frame=open_image(file).frames // 2))
    except UnusableFile:  # It is named when it is decoded.
        return False
    low, high = values.min(), values.max()
    is_between = np.abs(values - (low + high) / 2) < 0.4 * (high - low)  # JPEG's noise stays near the ends.
    return bool(is_between.mean() < 0.01 or len(np.unique(values[::2, ::2])) <= _MOST_TONES)


def _numbers(words: list[str]) -> tuple[str, ...]:
    return tuple(word for word in words if word.isdecimal())[:1] or tuple(words)


def _are_masks_and_images(pairs: list[tuple[Path, Path]], folder: Folder) -> bool:
    masks, images = (folder.cache.about_files(files, has_few_tones, False) for files in zip(*pairs, strict=True))
    return all(masks) and not any(images)
