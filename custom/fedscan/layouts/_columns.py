"""Columns that are known by what they hold, whatever their headings."""

from collections.abc import Iterator

from fedscan.data.case import SEPARATOR, DataIssue
from fedscan.data.folder import Folder, folded
from fedscan.data.images import stem_of
from fedscan.data.labels import NO_FINDING
from fedscan.data.split_names import split_named, split_within, without_splits
from fedscan.data.tables import Table
from fedscan.layouts._accounting import which_split

_YES, _NO = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}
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
        if len(values) > 1 and all(map(split_named, values)):
            return table.use("split", cells, heading)
        is_a_mark = split_within(heading) and set(without_splits(heading)) <= {"is", "in", "set"}
        if is_a_mark and values <= _YES | _NO and split_within(heading) != "train":
            marks = (f"{split_within(heading)}" if cell.lower() in _YES else "train" for cell in cells)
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
    marks = {
        heading: [cell.lower() in _YES for cell in cells]
        for heading, cells in table.unused.items()
        if {cell.lower() for cell in cells} <= _YES | _NO
    }
    rows = [[name for name, has in zip(marks, row, strict=True) if has] for row in zip(*marks.values(), strict=True)]
    are_exclusive = len(marks) > 1 and marks.keys() == table.unused.keys() and all(len(row) == 1 for row in rows)
    if marks and (are_exclusive or table.path.name.lower() == "_classes.csv"):
        cells = ("" if row == ["Unlabeled"] else SEPARATOR.join(row) or NO_FINDING for row in rows)
        table.use("label", cells, *marks)


def unknown_split_cells(table: Table, folder: Folder) -> Iterator[DataIssue]:
    cells = {row.get("split", "").lower() for row in table} - {"", *folder.answers.split_folders}
    if names := sorted(cell for cell in cells if not split_named(cell)):
        yield which_split(table.path, "a cell names no split", names)
