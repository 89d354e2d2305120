"""One file for each way that a dataset can lie on disk.

A layout has `recognises(folder) -> bool`, `list_cases(folder) -> Iterable[Case | DataIssue]`, and optionally a
`PRECEDENCE`: the lowest of those that recognise a folder reads it. Published sets leave it at 0. A layout may
list a case for each file: slices and channels are then joined into volumes, unless it sets `LISTS_WHOLE_CASES`.
It adds the tables and annotations that it reads to `folder.used`, since any other file is named as not used.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fedscan import registry
from fedscan.config.answers import Answers, answers_beside
from fedscan.config.cohort import Cohort
from fedscan.config.site import Dataset
from fedscan.data.case import Case, DataIssue, Split
from fedscan.data.folder import Folder, mask_without_image
from fedscan.data.index import DatasetIndex, build_index
from fedscan.errors import DataError
from fedscan.layouts._accounting import unknown_splits, unused_files
from fedscan.layouts._dicom_series import unfit
from fedscan.layouts._label_table import find_label_tables, find_patient_tables, labelled
from fedscan.layouts._patients import with_patients
from fedscan.layouts._supplied_splits import with_supplied_splits
from fedscan.layouts._unknown_masks import unknown_masks
from fedscan.layouts._volumes import with_channels, with_series, with_volume_files


def recognise(
    data: Path, *, slices: bool = False, answers: Answers | None = None
) -> tuple[str, list[Case | DataIssue]]:
    """The layout's name and its listing. A volume or a series is one case, or with `slices` each file is."""
    folder = Folder(data, as_slices=slices, answers=answers or answers_beside(data))
    layouts = {name: registry.load(__name__, name) for name in registry.registered(__name__)}
    for name, layout in sorted(layouts.items(), key=lambda item: getattr(item[1], "PRECEDENCE", 0)):
        if layout.recognises(folder):
            if not (listing := list(layout.list_cases(folder))):
                raise DataError(f"{data}: has the {name} layout, but lists no case. Add at least one.")
            return name, _completed(listing, folder, is_whole=getattr(layout, "LISTS_WHOLE_CASES", False))
    raise DataError(f"{data}: holds no images. Point at a dataset's folder or manifest, and unpack any archive first.")


def index_dataset(dataset: Dataset, cohort: Cohort, kept: Mapping[str, Split] | None = None) -> DatasetIndex:
    """For training and scoring, which no open question lets start. `kept` is as for `build_index`."""
    listing = recognise(dataset.path, slices=cohort.slices, answers=dataset.answers())[1]
    return build_index(listing, dataset, cohort, kept).settled()


def _completed(listing: list[Case | DataIssue], folder: Folder, *, is_whole: bool) -> list[Case | DataIssue]:
    cases = [item for item in listing if isinstance(item, Case)]
    has_read_one = any(file.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls") for file in folder.used)
    if tables := find_patient_tables(cases, folder) if has_read_one else find_label_tables(folder, need_labels=False):
        issues = [item for item in listing if isinstance(item, DataIssue)]
        listing = [*labelled(cases, folder, tables, need_rows=False), *issues]
    listing = _with_dicom_headers(listing, folder)
    if not folder.as_slices:
        listing = with_volume_files(listing, folder)
    if not is_whole:
        seen = {file for item in listing for file in (item.masks if isinstance(item, Case) else [item.file])}
        listing += [mask_without_image(file) for file in folder.segmentations if file not in seen]
        listing = listing if folder.as_slices else with_channels(with_series(listing, folder))
        listing = [*with_supplied_splits(listing, folder), *unknown_masks(listing, folder)]
    return [*with_patients(listing, folder), *unknown_splits(listing, folder), *unused_files(listing, folder)]


def _with_dicom_headers(listing: list[Case | DataIssue], folder: Folder) -> list[Case | DataIssue]:
    """A header says what is not for training, and names the patient where the layout does not."""
    headers = folder.headers_of(item.image for item in listing if isinstance(item, Case))

    def with_header(case: Case) -> Case | DataIssue:
        header = headers[case.image]
        if header.unfit:
            return unfit(case.image, header)
        is_assumed = header.patient == header.study != ""
        return case if case.patient else replace(case, patient=header.patient, patient_assumed=is_assumed)

    return [with_header(item) if isinstance(item, Case) and item.image in headers else item for item in listing]
