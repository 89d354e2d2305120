"""A manifest, given itself or as `manifest.csv` at the top of the folder. Paths are relative to it."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from fedscan.data.case import SEPARATOR, SPLITS, Case, DataIssue
from fedscan.data.folder import Folder, split_named
from fedscan.data.manifest import REGIONS
from fedscan.data.tables import TABLE_SUFFIXES, Row, label_in, number, read_table
from fedscan.errors import DataError, suggest
from fedscan.layouts._label_table import FILE, LABEL, PATIENT, SPLIT

PRECEDENCE = -1

_OPTIONAL = ("mask|masks|mask path|mask file|mask filename", LABEL, PATIENT, "group|group id", SPLIT)


def recognises(folder: Folder) -> bool:
    return bool(_tables(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    table, *others = _tables(folder)
    if others:
        raise DataError(f"{folder.root}: holds both {table.name} and {others[0].name}. Name the one to use.")
    seen = set()
    for row in read_table(table, [FILE], (*_OPTIONAL, "frame", "subtype", "stratum", "regions")):
        if not row["image"]:
            yield DataIssue(file=table, cause="a row names no image", fix="Fill it in, or remove the row.")
            continue
        case = _case(row, table, folder)
        if (case.image, case.frame) in seen:
            raise DataError(f"{table}: lists {case.image} twice. Keep one row, and join its masks with '{SEPARATOR}'.")
        seen.add((case.image, case.frame))
        yield case


def _tables(folder: Folder) -> list[Path]:
    named = sorted(file for file in folder.root.glob("*") if file.stem.lower() == "manifest")
    return [file for file in (named or [folder.root]) if file.suffix.lower() in TABLE_SUFFIXES and file.is_file()]


def _case(row: Row, table: Path, folder: Folder) -> Case:
    if row["split"] and not split_named(row["split"]):
        raise DataError(f"{table}: '{row['split']}' is not a split. {suggest(row['split'], SPLITS)}")
    try:
        regions = REGIONS.validate_json(row["regions"] or "[]")
    except ValidationError:
        raise DataError(f"{table}: the regions of {row['image']} are damaged. Write the manifest again.") from None
    names = filter(None, map(str.strip, row["mask"].split(SEPARATOR)))
    return Case.of(
        image=folder.locate(table.parent, row["image"]),
        frame=int(number(row["frame"], table)) if row["frame"] else None,
        masks=tuple(folder.locate(table.parent, name) for name in names),
        regions=regions,
        label=label_in(row["label"]),
        subtype=row["subtype"].lower(),
        stratum=row["stratum"].lower(),
        patient=row["patient"],
        group=row["group"],
        split=split_named(row["split"]),
    )
