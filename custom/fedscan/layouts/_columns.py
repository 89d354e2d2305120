"""Columns that are known by what they hold, whatever their headings."""

from collections.abc import Iterator

from fedscan.data.case import SEPARATOR, DataIssue
from fedscan.data.folder import Folder, folded
from fedscan.data.images import stem_of
from fedscan.data.labels import NO_FINDING
from fedscan.data.split_names import split_named, split_within, without_splits
from fedscan.data.tables import Table
from fedscan.errors import DataError
from fedscan.layouts._accounting import which_split

_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_MOST_SPLITS = 3


def find_split_column(table: Table) -> None:
    """One that holds splits' names, or says yes and no under a heading such as `is_test`."""
    if "split" in table.found:
        if len(names := {row["split"] for row in table}) > _MOST_SPLITS and not any(map(split_named, names)):
            table.unused["split"] = [row["split"] for row in table]  # Such as subset0 to subset9.
            table.use("split", [""] * len(table))
        return
    for heading, cells in table.unused.items():
        values = {cell.lower() for cell in cells} - {""}
        if len({split_named(value) for value in values} - {None}) > 1 or _is_train_and_other(values):
            return table.use("split", cells, heading)
        is_a_mark = split_within(heading) and set(without_splits(heading)) <= {"is", "in", "set"}
        if is_a_mark and None not in map(_is_yes, values) and split_within(heading) != "train":
            marks = (f"{split_within(heading)}" if _is_yes(cell) else "train" for cell in cells)
            return table.use("split", marks, heading)


def find_file_column(table: Table, folder: Folder) -> bool:
    """One in which most cells name an image, and most images are named."""
    names = {folded(name) for image in folder.images for name in (image.name, stem_of(image))}
    for heading, cells in table.unused.items():
        own = {folded(cell.replace("\\", "/").rpartition("/")[2]) for cell in cells}
        # A row's number would match numbered files by chance.
        if 2 * len(own & names) > len(cells) and not all(name.isdecimal() for name in own):
            table.use("image", cells, heading)
            return True
    return False


def find_one_hot_columns(table: Table) -> None:
    """A column of 0 and 1 for each class. Except in Roboflow's `_classes.csv`, each row must have just one 1."""
    read = {heading: list(map(_is_yes, cells)) for heading, cells in table.unused.items()}
    marks = {heading: cells for heading, cells in read.items() if None not in cells}
    is_roboflows = table.path.name.lower() == "_classes.csv"
    for heading in sorted(read.keys() - marks.keys()) if is_roboflows else ():
        cell = table.unused[heading][read[heading].index(None)]
        raise DataError(f"{table.path}: the column '{heading}' holds '{cell}'. Write 0 or 1 in each of its cells.")
    rows = [[name for name, has in zip(marks, row, strict=True) if has] for row in zip(*marks.values(), strict=True)]
    are_exclusive = len(marks) > 1 and marks.keys() == table.unused.keys() and all(len(row) == 1 for row in rows)
    if marks and (are_exclusive or is_roboflows):
        cells = ("" if row == ["Unlabeled"] else SEPARATOR.join(row) or NO_FINDING for row in rows)
        table.use("label", cells, *marks)


def unknown_split_cells(table: Table, folder: Folder) -> Iterator[DataIssue]:
    cells = {row.get("split", "").lower() for row in table} - {"", *folder.answers.split_folders}
    if names := sorted(cell for cell in cells if not split_named(cell)):
        yield which_split(table.path, "a cell names no split", names)


def _is_train_and_other(values: set[str]) -> bool:
    return 1 < len(values) <= _MOST_SPLITS and "train" in values


def _is_yes(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())
