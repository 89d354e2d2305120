"""One file for each way that a dataset can lie on disk.

A layout has `recognises(folder) -> bool`, `list_cases(folder) -> Iterable[Case | DataIssue]`, and optionally a
`PRECEDENCE`: the lowest of those that recognise a folder reads it. Published sets leave it at 0.
"""

from dataclasses import replace
from pathlib import Path

from fedscan import registry
from fedscan.config.site import Dataset
from fedscan.config.study import Study
from fedscan.data.case import Case, DataIssue
from fedscan.data.examine import Preparer
from fedscan.data.folder import Folder
from fedscan.data.images import format_of
from fedscan.data.index import DatasetIndex, survey
from fedscan.errors import DataError


def recognise(data: Path) -> tuple[str, list[Case | DataIssue]]:
    """The layout's name and its listing."""
    folder = Folder(data)
    layouts = {name: registry.load(__name__, name) for name in registry.registered(__name__)}
    for name, layout in sorted(layouts.items(), key=lambda item: getattr(item[1], "PRECEDENCE", 0)):
        if layout.recognises(folder):
            if not (listing := list(layout.list_cases(folder))):
                raise DataError(f"{data}: has the {name} layout, but lists no case. Add at least one.")
            return name, _with_dicom_patients(listing, folder)
    raise DataError(f"{data}: holds no images. Point at a dataset's folder or manifest, and unpack any archive first.")


def index_dataset(dataset: Dataset, study: Study, preparer: Preparer | None = None) -> DatasetIndex:
    return survey(recognise(dataset.path)[1], dataset, study, preparer)


def _with_dicom_patients(listing: list[Case | DataIssue], folder: Folder) -> list[Case | DataIssue]:
    """Where a layout names no patient, a DICOM file does."""
    unnamed = (item.image for item in listing if isinstance(item, Case) and not item.patient)
    files = [file for file in dict.fromkeys(unnamed) if format_of(file) == "dicom"]
    headers = folder.headers_of(files)
    return [
        replace(item, patient=headers[item.image].patient) if isinstance(item, Case) and item.image in headers else item
        for item in listing
    ]
