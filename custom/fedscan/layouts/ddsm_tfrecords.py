"""DDSM as Kaggle has it: training patches in TFRecords, and held-out ones in NumPy files. It has no patient ids."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedscan.data.case import NORMAL, Case, DataIssue, Split, UnusableFile
from fedscan.data.folder import Folder
from fedscan.data.images import as_issue, open_image

_RECORDS, _STACKS = r"[^/]+\.tfrecords", r"(cv|test)\d+_data\.npy"
_SUBTYPES = dict(
    enumerate((NORMAL, "benign calcification", "benign mass", "malignant calcification", "malignant mass"))
)


def recognises(folder: Folder) -> bool:
    return bool(folder.named(f"{_RECORDS}|{_STACKS}"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    records, stacks = folder.take(_RECORDS), folder.take(_STACKS)
    for file, labels in zip(records, folder.cache.about_files(records, _record_labels, [None]), strict=True):
        yield from _cases(file, labels, "train" if stacks else None)
    for file in stacks:  # They hold different kinds of lesion, so together they make the test set.
        try:
            with as_issue(label_file := file.with_name(file.name.replace("_data", "_labels"))):
                labels = np.load(label_file).ravel().tolist()
                if len(labels) != open_image(file).frames:
                    raise ValueError(f"it does not have one label for each image of {file.name}")
            yield from _cases(file, labels, "test" if records else None)
        except UnusableFile as error:
            yield error.issue
    cause = "has no patient ids, and three crops of each lesion, so a split drawn from it flatters its scores"
    yield DataIssue(file=folder.root, cause=cause, fix="Test on the NumPy files, or on CBIS-DDSM.", left_out=False)


def _cases(file: Path, labels: list[Any], split: Split | None) -> Iterator[Case | DataIssue]:
    for frame, label in enumerate(labels):
        if subtype := _SUBTYPES.get(label):
            yield Case.of(image=file, frame=frame, label=subtype.split()[0], subtype=subtype, split=split)
        else:
            yield DataIssue(
                file=file,
                cause="a record is cut short or has no label",
                fix="Copy the file again.",
                detail=f"frame {frame}",
            )


def _record_labels(file: Path) -> list[Any]:
    from fedscan.data.formats.records import TfRecords

    records, labels = TfRecords(file), []
    for frame in range(records.frames):
        try:
            with as_issue(file):
                labels.append(records.feature(frame, "label"))
        except UnusableFile:
            labels.append(None)
    return labels
