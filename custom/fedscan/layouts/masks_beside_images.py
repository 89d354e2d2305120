"""`NAME_mask.png` beside `NAME.png`, in one folder or in a folder for each patient."""

from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import FEWEST_PATIENT_FOLDERS, Folder
from fedscan.layouts._siblings import masks_beside_images, name_of, paired

PRECEDENCE = 3


def recognises(folder: Folder) -> bool:
    return bool(masks := masks_beside_images(folder)) and any(name_of(file) in masks for file in folder.images)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    is_by_patient = len({file.parent for file in folder.images}) >= FEWEST_PATIENT_FOLDERS

    def case(image: Path, masks: tuple[Path, ...]) -> Case:
        return Case.of(image=image, masks=masks, group=str(image.parent) * is_by_patient, split=folder.split_of(image))

    return paired(folder, case)
