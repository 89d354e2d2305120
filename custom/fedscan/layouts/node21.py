"""NODE21: chest X-rays as MetaImage, and `metadata.csv` with a row for each nodule. It has no patient ids."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import Case, DataIssue, UnusableFile
from fedscan.data.folder import Folder, unlisted
from fedscan.data.tables import number, read_table
from fedscan.layouts._boxes import box, marked_case

_TABLES = r"metadata\.csv"


def recognises(folder: Folder) -> bool:
    return any(b"img_name" in table.read_bytes()[:4096].lower().replace(b"\0", b"") for table in folder.named(_TABLES))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    # The download holds each image twice: as it was taken, and preprocessed.
    table = min(folder.take(_TABLES), key=lambda file: "original" in file.parent.name.lower())
    nodules: dict[Path, list[list[float]]] = defaultdict(list)
    for row in read_table(table, ("img_name", "label", "x", "y", "width", "height")):
        image = folder.locate(table.parent, f"images/{row['img_name']}")
        nodules[image] += (
            [[number(row[key], table) for key in ("x", "y", "width", "height")]] if number(row["label"], table) else []
        )
    for image, boxes in nodules.items():
        try:
            yield marked_case(
                image, (box(x, y, x + width, y + height, "nodule", image) for x, y, width, height in boxes), folder
            )
        except UnusableFile as error:
            yield error.issue
    yield from unlisted((image for image in folder.images if image.is_relative_to(table.parent)), set(nodules), table)
