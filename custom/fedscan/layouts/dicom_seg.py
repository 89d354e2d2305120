"""DICOM images with SEG or RTSTRUCT files anywhere beside them, and optionally class folders or a table of labels."""

from collections.abc import Iterator

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder
from fedscan.layouts import class_folders
from fedscan.layouts._dicom_series import has_series_masks, segmented_cases
from fedscan.layouts._label_table import find_label_tables, labelled

PRECEDENCE = 1


def recognises(folder: Folder) -> bool:
    return has_series_masks(folder)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    cases, findings = segmented_cases(folder)
    if tables := find_label_tables(folder):
        yield from labelled(cases, folder, tables)
    else:
        yield from class_folders.labelled_by_folder(cases, folder) if class_folders.recognises(folder) else cases
    yield from findings
