"""Images in no other layout. They can be checked and previewed, and have no labels to train on."""

from collections.abc import Iterator

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder
from fedscan.layouts._dicom_series import plain_cases

PRECEDENCE = 9


def recognises(folder: Folder) -> bool:
    return bool(folder.images or folder.dicom)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    for part in plain_cases(folder):
        yield from part
    fix = "To train on it, add masks, class folders, or a table with the columns 'label' and 'patient id' or 'file'."
    yield DataIssue(file=folder.root, cause="has no labels or masks that fedscan recognises", fix=fix, left_out=False)
