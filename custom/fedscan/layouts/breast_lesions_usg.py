"""BrEaST: a workbook with one row a patient, which names each image and its masks."""

import re
from collections.abc import Iterator

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder, unlisted
from fedscan.data.tables import label_in, read_table

_WORKBOOK = r"breast-lesions[^/]*\.xlsx"
_COLUMNS = ("caseid", "image_filename", "mask_tumor_filename", "mask_other_filename", "classification")
_MASK = re.compile(r".+_(tumor|other\d*)", re.IGNORECASE)


def recognises(folder: Folder) -> bool:
    return bool(folder.named(_WORKBOOK))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    workbook = folder.only(_WORKBOOK)
    images = [file for file in folder.images if not _MASK.fullmatch(file.stem)]
    homes = {image.name.lower(): image.parent for image in images}
    listed = set()
    for row in read_table(workbook, _COLUMNS):
        home = homes.get(row["image_filename"].lower(), workbook.parent)
        names = [row["mask_tumor_filename"], *row["mask_other_filename"].split("&")]
        image = folder.locate(home, row["image_filename"])
        listed.add(image)
        masks = tuple(folder.locate(home, name.strip()) for name in names if name)
        yield Case.of(image=image, masks=masks, label=label_in(row["classification"]), patient=row["caseid"])
    yield from unlisted(images, listed, workbook)
