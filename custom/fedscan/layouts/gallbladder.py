"""UIdataGB: nine numbered folders. In `h91 (12).jpg`, the part before the frame number is taken for the patient."""

import re
from collections.abc import Iterator

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder

_FIRST_WORDS = "gallstones|abdomen|cholecystitis|membranous|perforation|polyps|adenomyomatosis|carcinoma|various"
_CLASS = re.compile(rf"[1-9][ ._-]*((?:{_FIRST_WORDS}).*)")


def recognises(folder: Folder) -> bool:
    return any(map(_CLASS.fullmatch, {name for image in folder.images for name in folder.folders_of(image)}))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    for image in folder.images:
        if match := next(filter(None, map(_CLASS.fullmatch, folder.folders_of(image))), None):
            patient = re.match(r"[a-z]+\d+|[^(]*", image.stem.lower())
            yield Case.of(
                image=image,
                label=match[1].strip(),
                patient=patient[0].strip() if patient else "",
                split=folder.split_of(image),
            )
        else:
            yield DataIssue(file=image, cause="is in no class folder", fix="Move it into one of the nine.")
