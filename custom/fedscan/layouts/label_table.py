"""A DICOM export, or any folder of images, with a table of labels somewhere in it."""

from collections.abc import Iterator

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder
from fedscan.layouts._dicom_series import plain_cases
from fedscan.layouts._label_table import find_label_table, labelled

PRECEDENCE = 5


def recognises(folder: Folder) -> bool:
    return bool(folder.images and find_label_table(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    table = find_label_table(folder)
    assert table is not None
    cases, findings = plain_cases(folder)
    yield from labelled(cases, folder, *table)
    yield from findings
