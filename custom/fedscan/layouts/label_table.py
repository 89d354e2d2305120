"""A DICOM export, or any folder of images, with a table of labels somewhere in it."""

from collections.abc import Iterator

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder
from fedscan.layouts._dicom_series import plain_cases
from fedscan.layouts._label_table import find_label_tables, labelled

PRECEDENCE = 5


def recognises(folder: Folder) -> bool:
    return bool(folder.images and find_label_tables(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    cases, findings = plain_cases(folder)
    yield from labelled(cases, folder, find_label_tables(folder))
    yield from findings
