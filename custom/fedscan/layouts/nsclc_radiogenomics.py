"""NSCLC Radiogenomics: CT and PET series of lung cancers, with a SEG of the tumour on one CT series."""

import re
from collections.abc import Iterator

from fedscan.data.case import MALIGNANT, Case, DataIssue
from fedscan.data.folder import Folder
from fedscan.layouts._dicom_series import segmented_cases


def recognises(folder: Folder) -> bool:
    return any(re.fullmatch(r"(R01|AMC)-\d{3}", header.patient) for header in folder.dicom.values())


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    """Slices of a series with no SEG stay unlabelled, since nothing says which of them show the tumour."""
    cases, findings = segmented_cases(folder)
    yield from (case.with_label(MALIGNANT) if case.masks else case for case in cases)
    yield from findings
