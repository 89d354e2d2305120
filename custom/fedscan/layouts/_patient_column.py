"""What a table leaves open about its patients: which column names them, and what its empty cells mean."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from fedscan.config.answers import NONE
from fedscan.data.case import DataIssue, open_question
from fedscan.data.folder import Folder
from fedscan.data.tables import Row, Table, read_table
from fedscan.errors import DataError

_SPELLINGS = "|".join(
    f"{who} {what}"
    for what in ("", "id", "number", "no", "nr", "num", "code", "identifier", "uid")
    for who in ("patient", "pat", "pt", "subject", "participant", "person")
)
PATIENT = f"patient|{_SPELLINGS}|patients|mrn|pid|medical record number|nhs number|hospital number"
_SOUNDS_LIKE_AN_ID = re.compile(r"pat|subj|case|name|(?<![a-z])(id|no|nr|number|code|mrn|key)(?![a-z])|id$|#", re.I)
_CODE = re.compile(r"[^\W\d]{1,8}[-_]?\d{1,12}|\d{5,}")
_DESCRIBES = re.compile(
    r"(?<![a-z])(age|sex|gender|weight|height|size|date|time|year|position)(?![a-z])|patholog", re.I
)
_FEWEST_PATIENTS = 5


def read_with_patients(
    path: Path, required: Sequence[str], optional: Sequence[str], folder: Folder, *, must_have_it: bool = False
) -> Table:
    """As `read_table`, with a `patient` in each row as the dataset's answers have it."""
    chosen = (folder.answers.patient_column or "").replace("|", " ")
    names = "patient=" if chosen.lower() == NONE else f"patient={chosen}" if chosen else PATIENT
    table = read_table(path, required, [*optional, names])
    if must_have_it and chosen and chosen.lower() != NONE and "patient" not in table.found:
        raise DataError(f"{path}: has no column '{chosen}', which patient_column names. Correct one of them.")
    if folder.answers.blank_patients == "above":
        for above, row in pairwise(table):
            row["patient"] = row["patient"] or above["patient"]
    return table


def about_columns(table: Table, folder: Folder, *, has_patients: bool) -> Iterator[DataIssue]:
    """`has_patients` says that the cases' own headers or layout name them all."""
    if table.unused:
        cause, fix = "has columns that are not used", "Nothing needs doing."
        yield DataIssue(file=table.path, cause=cause, fix=fix, detail=", ".join(table.unused), left_out=False)
    if has_patients:
        return
    if any(row["patient"] for row in table):
        if folder.answers.blank_patients == "ask" and _may_be_merged(table):
            cause, fix = (
                "names a patient on some rows only, as merged cells do",
                "If they are not known, write unknown.",
            )
            yield open_question(table.path, cause, "blank_patients: above", fix)
    elif not folder.answers.patient_column:
        for heading in [heading for heading, cells in table.unused.items() if _may_name_patients(heading, cells)][:1]:
            answer = "patient_column: '{}'".format(" ".join(heading.replace("'", "''").split()))
            yield open_question(table.path, "has a column that may name patients", answer, f"If not, write {NONE}.")


def _may_be_merged(rows: Sequence[Row]) -> bool:
    named = [row["patient"] for row in rows if row["patient"]]
    return bool(rows[0]["patient"]) and len(set(named)) == len(named) < len(rows)


def _may_name_patients(heading: str, cells: Sequence[str]) -> bool:
    """Only a column with repeats can change a split."""
    values = set(filter(None, cells))
    has_repeats = _FEWEST_PATIENTS <= len(values) < sum(map(bool, cells)) and len(cells) < 100 * len(values)
    are_ids = _SOUNDS_LIKE_AN_ID.search(heading) or all(map(_CODE.fullmatch, values))
    return has_repeats and bool(are_ids) and not _DESCRIBES.search(heading.replace("_", " "))
