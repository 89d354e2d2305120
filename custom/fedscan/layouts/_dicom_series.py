"""What DICOM exports have in common: files that are no images, and SEG and RTSTRUCT files that mark whole series."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder, mask_without_image
from fedscan.data.formats.dicom_header import Header


def plain_cases(folder: Folder) -> tuple[list[Case], list[DataIssue]]:
    """A case for each image, and a finding for each DICOM file that is none to learn from."""
    scouts = {file for file, header in folder.dicom.items() if header.is_localizer}
    findings = [DataIssue(file=file, cause="is a scout view", fix="Nothing needs doing.") for file in sorted(scouts)]
    findings += [
        no_image(file, header)
        for file, header in folder.dicom.items()
        if not folder.is_image(file) and not _is_mask(header, folder)
    ]
    return [Case.of(image=file, split=folder.split_of(file)) for file in folder.images if file not in scouts], findings


def segmented_cases(folder: Folder) -> tuple[list[Case], list[DataIssue]]:
    """A SEG or an RTSTRUCT marks every slice of the series that it names, so a slice that it leaves out is normal."""
    cases, findings = plain_cases(folder)
    headers = folder.dicom
    images = {case.image: headers[case.image] for case in cases if case.image in headers}
    masks = [file for file, header in headers.items() if _is_mask(header, folder)]
    known = {uid for header in headers.values() if header.is_image for uid in (header.series, header.instance)}
    series_of_slice = {headers[file].instance: headers[file].series for series in folder.series for file in series}
    marking: dict[str, list[Path]] = defaultdict(list)
    unplaced = set()
    for mask in masks:
        if headers[mask].modality == "SEG":
            # One whose references were lost in anonymising still shares its space with its images.
            uids = {series_of_slice.get(uid, uid) for uid in headers[mask].marks & known} or {headers[mask].space}
        else:
            uids, issue = _series_of_structures(mask, headers[mask], images)
            findings += [issue] if issue else []
            unplaced |= set() if uids else {mask}
        for uid in uids - {""}:
            marking[uid].append(mask)
    for index, case in enumerate(cases):
        if header := headers.get(case.image):
            # Images with no place in the patient, such as ultrasound, are no slices: each must be named itself.
            uids = {header.instance, *((header.series, header.space) if header.z_mm is not None else ())}
            cases[index] = case.with_masks(sorted({mask for uid in uids for mask in marking.get(uid, ())}))
    settled = unplaced | {mask for case in cases for mask in case.masks}
    return cases, findings + [mask_without_image(mask) for mask in masks if mask not in settled]


def has_series_masks(folder: Folder) -> bool:
    return any(_is_mask(header, folder) for header in folder.dicom.values())


def unfit(file: Path, header: Header) -> DataIssue:
    return DataIssue(file=file, cause=header.unfit, fix="Nothing needs doing.")


def no_image(file: Path, header: Header) -> DataIssue:
    if header.unfit:
        return unfit(file, header)
    cause = "is DICOM, but no image"
    return DataIssue(file=file, cause=cause, fix="Nothing needs doing.", detail=header.modality, left_out=False)


def _is_mask(header: Header, folder: Folder) -> bool:
    """Contours are filled only on a whole volume."""
    return header.modality == "SEG" if folder.as_slices else header.is_series_mask


def _series_of_structures(file: Path, own: Header, images: dict[Path, Header]) -> tuple[set[str], DataIssue | None]:
    """The UIDs of the one series that an RTSTRUCT is for. A patient's CT, PET and MR may all share its space."""
    scans = {image: header for image, header in images.items() if header.is_slice or header.frames > 1}
    referred = (
        [image for image, header in images.items() if header.series in own.marks]
        or [image for image, header in images.items() if header.instance in own.marks]
        or [image for image, header in scans.items() if own.space and header.space == own.space]
    )
    nearest = _nearest(file, referred or [image for image, header in scans.items() if header.patient == own.patient])
    if not (found := {images[image].series for image in nearest}):
        return set(), mask_without_image(file)
    if len(found) > 1:
        fix = "Put it in the folder of its own series, or export it again with its references."
        where = ", ".join(sorted({str(image.parent) for image in nearest}))
        return set(), DataIssue(file=file, cause="RTSTRUCT fits several series", fix=fix, detail=where)
    # A multi-frame image has no position of its own, so it is found by its instance.
    uids = found | {images[image].instance for image in nearest}
    if referred:
        return uids, None
    cause = "RTSTRUCT refers to no series here, so it marks its patient's nearest"
    return uids, DataIssue(file=file, cause=cause, fix="Check it with --preview.", left_out=False)


def _nearest(file: Path, others: Sequence[Path]) -> list[Path]:
    """Those that share most folders with the file. One in its very folder is nearer than one below it."""
    nearness = [(len(os.path.commonpath([file, other])), other.parent == file.parent) for other in others]
    best = max(nearness, default=None)
    return [other for other, near in zip(others, nearness, strict=True) if near == best]
