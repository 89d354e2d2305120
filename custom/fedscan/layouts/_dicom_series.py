"""What DICOM exports have in common: files that are no images, and SEG files that mark whole series."""

from collections import defaultdict
from pathlib import Path

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder, mask_without_image


def plain_cases(folder: Folder) -> tuple[list[Case], list[DataIssue]]:
    """A case for each image, and a finding for each DICOM file that is none to learn from."""
    scouts = {file for file, header in folder.dicom.items() if header.is_localizer}
    findings = [DataIssue(file=file, cause="is a scout view", fix="Nothing needs doing.") for file in sorted(scouts)]
    findings += [
        DataIssue(
            file=file,
            cause="is DICOM, but no image",
            fix="Nothing needs doing.",
            detail=header.modality,
            left_out=False,
        )
        for file, header in folder.dicom.items()
        if not header.is_image and header.modality != "SEG"
    ]
    return [Case.of(image=file, split=folder.split_of(file)) for file in folder.images if file not in scouts], findings


def segmented_cases(folder: Folder) -> tuple[list[Case], list[DataIssue]]:
    """A SEG marks every slice of the series that it names, so a slice that it leaves out is normal."""
    cases, findings = plain_cases(folder)
    headers = folder.dicom
    segs = [file for file, header in headers.items() if header.modality == "SEG"]
    known = {uid for header in headers.values() if header.is_image for uid in (header.series, header.instance)}
    marking: dict[str, list[Path]] = defaultdict(list)
    for seg in segs:
        # One whose references were lost in anonymising still shares its space with its images.
        for uid in headers[seg].marks & known or {headers[seg].space} - {""}:
            marking[uid].append(seg)
    for index, case in enumerate(cases):
        if header := headers.get(case.image):
            # Images with no place in the patient, such as ultrasound, are no slices: each must be named itself.
            uids = (header.instance, *((header.series, header.space) if header.z_mm is not None else ()))
            cases[index] = case.with_masks(sorted({seg for uid in uids for seg in marking.get(uid, ())}))
    used = {mask for case in cases for mask in case.masks}
    return cases, findings + [mask_without_image(seg) for seg in segs if seg not in used]


def has_seg(folder: Folder) -> bool:
    return any(header.modality == "SEG" for header in folder.dicom.values())
