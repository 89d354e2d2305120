"""A manifest, given itself or as `manifest.csv` at the top of the folder. Paths are relative to it."""

import re
from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import SPLITS, Case, Finding
from fedscan.data.folder import Folder
from fedscan.data.manifest import COLUMNS, MASK_SEPARATOR, SPLIT_SPELLINGS
from fedscan.data.tables import TABLE_SUFFIXES, Row, read_table
from fedscan.errors import DataError, suggest

PRECEDENCE = -1

# A patient column that went unnoticed would put one patient on both sides of the split.
_COLUMN_SPELLING = re.compile(rf"({'|'.join(COLUMNS)})s?[ _-]?(id|path|file|filename|name)?")


def recognises(folder: Folder) -> bool:
    return bool(_tables(folder))


def list_cases(folder: Folder) -> Iterator[Case | Finding]:
    table, *others = _tables(folder)
    if others:
        raise DataError(f"{folder.root}: holds both {table.name} and {others[0].name}. Name the one to use.")
    seen = set()
    for row in map(_with_our_names, read_table(table, ("image",))):
        if not row["image"]:
            yield Finding(file=table, cause="a row names no image", fix="Fill it in, or remove the row.")
        elif (image := folder.locate(table.parent, row["image"])) in seen:
            raise DataError(f"{table}: lists {image} twice. Keep one row, and join its masks with '{MASK_SEPARATOR}'.")
        else:
            seen.add(image)
            yield _case(image, row, table, folder)


def _tables(folder: Folder) -> list[Path]:
    tables = [file for file in folder.files if file.suffix.lower() in TABLE_SUFFIXES]
    return [
        file for file in tables if file == folder.root or (file.parent, file.stem.lower()) == (folder.root, "manifest")
    ]


def _with_our_names(row: Row) -> Row:
    respelt = {match[1]: cell for name, cell in row.items() if (match := _COLUMN_SPELLING.fullmatch(name))}
    return dict.fromkeys(COLUMNS, "") | respelt | row


def _case(image: Path, row: Row, table: Path, folder: Folder) -> Case:
    split = row["split"].lower()
    if split and split not in SPLIT_SPELLINGS:
        raise DataError(f"{table}: '{row['split']}' is not a split. {suggest(split, SPLITS)}")
    names = filter(None, map(str.strip, row["mask"].split(MASK_SEPARATOR)))
    return Case(
        image=image,
        masks=tuple(folder.locate(table.parent, name) for name in names),
        label=row["label"].lower(),
        patient=row["patient"],
        group=row["group"],
        split=SPLIT_SPELLINGS.get(split),
    )
