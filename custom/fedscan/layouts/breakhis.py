"""BreakHis: each file's name gives its class, its subtype, its slide and its magnification."""

import re
from collections.abc import Iterator

from fedscan.data.case import BENIGN, MALIGNANT, Case, DataIssue
from fedscan.data.folder import Folder

# Slides that differ only in their letters may be one patient's, so the letters are no part of the patient.
_NAME = r"SOB_([BM])_([A-Z]+)[-_](\d+-\d+)[A-Z]*-(\d+)-\d+\.\w+"
_SUBTYPES = {
    "A": "adenosis",
    "F": "fibroadenoma",
    "PT": "phyllodes tumor",
    "TA": "tubular adenoma",
    "DC": "ductal carcinoma",
    "LC": "lobular carcinoma",
    "MC": "mucinous carcinoma",
    "PC": "papillary carcinoma",
}


def recognises(folder: Folder) -> bool:
    return bool(folder.named(_NAME))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    for image in folder.images:
        if match := re.fullmatch(_NAME, image.name.upper()):
            label = BENIGN if match[1] == "B" else MALIGNANT
            yield Case.of(
                image=image,
                label=label,
                subtype=_SUBTYPES.get(match[2], ""),
                stratum=f"{match[4]}x",
                patient=match[3],
                split=folder.split_of(image),
            )
        else:
            yield DataIssue(file=image, cause="is not named as BreakHis names its images", fix="Restore its name.")
