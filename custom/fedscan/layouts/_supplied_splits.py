"""Splits that come with a dataset in any layout: in lists such as `test.txt`, or in its files' names."""

from dataclasses import replace
from pathlib import Path

from fedscan.data.assign import earliest
from fedscan.data.case import Case, DataIssue, Split, UnusableFile
from fedscan.data.folder import Folder
from fedscan.data.images import stem_of
from fedscan.data.split_names import SPLIT_SPELLINGS, split_within
from fedscan.files import read_text
from fedscan.layouts._boxes import ImagesByStem

Listing = list[Case | DataIssue]


def with_supplied_splits(listing: Listing, folder: Folder) -> Listing:
    cases = [item for item in listing if isinstance(item, Case)]
    splits, issues = _in_lists(cases, folder)
    if not (splits := splits or _in_names(cases)):
        return listing + issues
    return [
        replace(item, split=splits.get(item.source, item.split)) if isinstance(item, Case) else item for item in listing
    ] + issues


def _in_lists(cases: list[Case], folder: Folder) -> tuple[dict[Path, Split | None], list[DataIssue]]:
    """A line holds an image's name or path, and perhaps its label."""
    lists = folder.named(rf"[^/]*({'|'.join(SPLIT_SPELLINGS)})[^/]*\.(txt|lst)")
    if not (lists := [file for file in lists if file not in folder.used and split_within(file.stem)]):
        return {}, []
    images, splits = ImagesByStem({case.source for case in cases}), dict[Path, Split | None]()
    issues, undivided = list[DataIssue](), set[Path]()
    for file in lists:
        listed, unmatched = _listed(file, images)
        if listed:
            folder.used.add(file)
            cause, fix = "a line of a split's list matches no one image", "Write the image's path."
            issues += [DataIssue(file=file, cause=cause, fix=fix, detail=line, left_out=False) for line in unmatched]
        if "train" in file.stem.lower() and "val" in file.stem.lower():
            undivided |= listed
        else:
            splits |= {image: earliest([splits.get(image), split_within(file.stem)]) for image in listed}
    splits |= dict.fromkeys((image for image in undivided if splits.get(image) != "validation"), "train")
    # CVAT lists every image as training.
    return {} if set(splits.values()) == {"train"} else splits, issues


def _listed(file: Path, images: ImagesByStem) -> tuple[set[Path], list[str]]:
    listed, unmatched = set(), []
    for line in filter(None, map(str.strip, read_text(file, limit_mb=50).splitlines())):
        try:
            image = images.nearest(line, file) or images.nearest(line.rsplit(maxsplit=1)[0], file)
        except UnusableFile:
            image = None
        if image:
            listed.add(image)
        else:
            unmatched.append(line[:60])
    return listed, unmatched


def _in_names(cases: list[Case]) -> dict[Path, Split | None]:
    """As in `train_1.png` and `test_1.png`."""
    if not all(not case.split and split_within(stem_of(case.source)) for case in cases):
        return {}
    splits = {case.source: split_within(stem_of(case.source)) for case in cases}
    return splits if "train" in splits.values() and len(set(splits.values())) > 1 else {}
