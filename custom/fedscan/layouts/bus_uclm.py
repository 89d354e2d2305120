"""BUS-UCLM: `images/`, `masks/` and `INFO.csv`. A name such as `ABCD_001.png` starts with its patient."""

from collections.abc import Iterator

from fedscan.data.case import Case, DataIssue
from fedscan.data.folder import Folder, unlisted
from fedscan.data.tables import label_in, read_table

_TABLE = r"info\.csv"


def recognises(folder: Folder) -> bool:
    return bool(folder.named(_TABLE) and folder.named(r"images/[a-z]{4}_\d{3}\.\w+"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    table = folder.only(_TABLE)
    listed = set()
    for row in read_table(table, ("image", "label")):
        image, mask = (folder.locate(table.parent, f"{home}/{row['image']}") for home in ("images", "masks"))
        listed.add(image)
        yield Case.of(image=image, masks=(mask,), label=label_in(row["label"]), patient=image.name[:4].upper())
    yield from unlisted((file for file in folder.images if file.parent.name.lower() == "images"), listed, table)
