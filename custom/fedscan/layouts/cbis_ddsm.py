"""CBIS-DDSM: a row for each abnormality in each view. A view's mammogram is used if it is there, or else its crops."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedscan.data.case import BENIGN, MALIGNANT, Case, DataIssue, Split, UnusableFile, gravest
from fedscan.data.folder import Folder, unlisted
from fedscan.data.images import as_issue, open_image
from fedscan.data.tables import Row, read_table

_TABLES = r"(mass|calc)[_-]case[_-]description[_-](train|test)[_-]set[^/]*\.csv"
_VIEW = re.compile(r".+_(cc|mlo)")  # A whole mammogram's folder. An abnormality's ends in its number.
_PATHS = ("image file path", "cropped image file path", "roi mask file path")


def recognises(folder: Folder) -> bool:
    return bool(folder.named(_TABLES))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    # The tables' paths do not match the tree, but their subject folders and series do.
    files = defaultdict(list)
    for image in folder.images:
        for key in (*folder.folders_of(image), *([folder.dicom[image].series] if image in folder.dicom else ())):
            files[key].append(image)

    def found(row: Row, *columns: str) -> list[Path]:
        keys = (part.lower() for column in columns for part in re.split(r"[/\\]", row[column])[:3:2])
        return sorted({file for key in keys if key for file in files.get(key, ())})

    candidates = [file for file in folder.images if not any(map(_VIEW.fullmatch, folder.folders_of(file)))]
    masks = set(itertools.compress(candidates, folder.cache.about_files(candidates, _is_mask, False)))
    listed: set[Path] = set()
    for table in folder.take(_TABLES):
        views = defaultdict(list)
        for row in read_table(table, ("patient_id", "pathology", "abnormality type", *_PATHS)):
            views[row[_PATHS[0]]].append(row)
        for rows in views.values():
            whole, parts = found(rows[0], _PATHS[0]), [found(row, *_PATHS[1:]) for row in rows]
            listed.update(whole, *parts)
            yield from _view(whole, rows, parts, table, masks)
    yield from unlisted(folder.images, listed, table)


def _view(whole: list[Path], rows: list[Row], parts: list[list[Path]], table: Path, masks: set[Path]) -> Iterator[Case]:
    def case(image: Path, lesions: list[Row], own_masks: tuple[Path, ...] = ()) -> Case:
        label = gravest(MALIGNANT if row["pathology"].upper() == "MALIGNANT" else BENIGN for row in lesions)
        subtype = f"{label} {lesions[0]['abnormality type'].lower()}"
        split: Split = "test" if "test" in table.name.lower() else "train"
        return Case.of(
            image=image, masks=own_masks, label=label, subtype=subtype, patient=lesions[0]["patient_id"], split=split
        )

    if whole:
        yield case(whole[0], rows, tuple(file for part in parts for file in part if file in masks))
    else:
        yield from (
            case(file, [row]) for row, part in zip(rows, parts, strict=True) for file in part if file not in masks
        )


def _is_mask(file: Path) -> bool:
    """Neither file numbers nor folder names tell a mask from a crop. Its pixels do."""
    try:
        with as_issue(file):
            values = (source := open_image(file)).read_mask(source, 0)
    except UnusableFile:
        return False
    return bool(np.isin(values, (values.min(), values.max())).all())
