"""Tables with a row for each box, as Roboflow's `_annotations.csv`. A row with no box is a normal image."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedscan.data.case import Case, DataIssue, Region, UnusableFile
from fedscan.data.folder import Folder, unlisted
from fedscan.data.tables import MissingColumns, Row, Table, label_in, number
from fedscan.layouts._boxes import ImagesByStem, box, marked_case, refuse_fractions
from fedscan.layouts._label_table import FILE, LABEL, SPLIT
from fedscan.layouts._patient_column import about_columns, read_with_patients

PRECEDENCE = 1
_CORNERS = ("x0|x min|left|xtl", "y0|y min|top|ytl", "x1|x max|right|xbr", "y1|y max|bottom|ybr")
_FROM_ONE = ("x0=x1", "y0=y1", "x1=x2", "y1=y2")
_SIZED = ("x0=x|x min|left|bbox x", "y0=y|y min|top|bbox y", "width=width|w|bbox width", "height=height|h|bbox height")


def recognises(folder: Folder) -> bool:
    return bool(folder.images) and any(_tables(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    images, listed, tables = ImagesByStem(folder.images), set[Path](), list(_tables(folder))
    for table in tables:
        folder.used.add(table.path)
        by_name = defaultdict(list)
        for row in table:
            by_name[row["image"]].append(row)
        for name, rows in by_name.items():
            try:
                image = images.listed(name, table.path, listed)
                regions = [
                    _box(row, table.path, image)
                    for row in rows
                    if any(row.get(name) for name in ("x0", "y0", "x1", "y1"))
                ]
                yield replace(
                    marked_case(image, regions, folder, folder.split_named(rows[0]["split"])),
                    patient=rows[0]["patient"],
                )
            except UnusableFile as error:
                yield error.issue
        yield from about_columns(table, folder, has_patients=len(folder.dicom) >= len(folder.images))
    yield from unlisted(folder.images, listed, tables[0].path)


def _tables(folder: Folder) -> Iterator[Table]:
    for path in folder.named(r"[^/]+\.(csv|tsv|xlsx?)"):
        for columns in (_CORNERS, _FROM_ONE, _SIZED):
            with suppress(MissingColumns):
                yield read_with_patients(path, [FILE, *columns], (f"{LABEL}|class name|label name", SPLIT), folder)
                break


def _box(row: Row, table: Path, image: Path) -> Region:
    x0, y0, x1, y1 = (
        number(row[name], table) for name in ("x0", "y0", *(("x1", "y1") if "x1" in row else ("width", "height")))
    )
    refuse_fractions((x0, y0, x1, y1), image)
    x1, y1 = (x1, y1) if "x1" in row else (x0 + x1, y0 + y1)
    return box(x0, y0, x1, y1, label_in(row["label"]) or "lesion", image)
