"""One file for each way that a dataset can lie on disk.

A layout has `recognises(folder) -> bool`, `list_cases(folder) -> Iterable[Case | DataIssue]`, and optionally a
`PRECEDENCE`: the lowest of those that recognise a folder reads it. Published sets leave it at 0. A layout may
list a case for each file: slices and channels are then joined into volumes, unless it sets `LISTS_WHOLE_CASES`.
"""

from dataclasses import replace
from pathlib import Path

from fedscan import registry
from fedscan.config.cohort import Cohort
from fedscan.config.site import Dataset
from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder, mask_without_image
from fedscan.data.index import DatasetIndex, build_index
from fedscan.errors import DataError
from fedscan.layouts._volumes import with_channels, with_series, with_volume_files


def recognise(data: Path, *, slices: bool = False) -> tuple[str, list[Case | DataIssue]]:
    """The layout's name and its listing. A volume or a series is one case, or with `slices` each file is."""
    folder = Folder(data, as_slices=slices)
    layouts = {name: registry.load(__name__, name) for name in registry.registered(__name__)}
    for name, layout in sorted(layouts.items(), key=lambda item: getattr(item[1], "PRECEDENCE", 0)):
        if layout.recognises(folder):
            if not (listing := list(layout.list_cases(folder))):
                raise DataError(f"{data}: has the {name} layout, but lists no case. Add at least one.")
            return name, _completed(listing, folder, is_whole=getattr(layout, "LISTS_WHOLE_CASES", False))
    raise DataError(f"{data}: holds no images. Point at a dataset's folder or manifest, and unpack any archive first.")


def index_dataset(dataset: Dataset, cohort: Cohort) -> DatasetIndex:
    return build_index(recognise(dataset.path, slices=cohort.slices)[1], dataset, cohort)


def _completed(listing: list[Case | DataIssue], folder: Folder, *, is_whole: bool) -> list[Case | DataIssue]:
    listing = _with_dicom_patients(listing, folder)
    if not folder.as_slices:
        listing = with_volume_files(listing, folder)
    if is_whole:
        return listing
    seen = {file for item in listing for file in (item.masks if isinstance(item, Case) else [item.file])}
    listing += [mask_without_image(file) for file in folder.segmentations if file not in seen]
    return listing if folder.as_slices else with_channels(with_series(listing, folder))


def _with_dicom_patients(listing: list[Case | DataIssue], folder: Folder) -> list[Case | DataIssue]:
    """Where a layout names no patient, a DICOM file does."""
    headers = folder.headers_of(item.image for item in listing if isinstance(item, Case) and not item.patient)
    return [
        replace(item, patient=headers[item.image].patient) if isinstance(item, Case) and item.image in headers else item
        for item in listing
    ]
