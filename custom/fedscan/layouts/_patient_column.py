"""What a table leaves open about its patients: which column names them, and what its empty cells mean."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from fedscan.config.answers import NONE
from fedscan.data.case import DataIssue, open_question
from fedscan.data.folder import Folder
from fedscan.data.split_names import words_in
from fedscan.data.tables import Row, Table, read_table
from fedscan.errors import DataError
from fedscan.layouts._columns import find_split_column, unknown_split_cells

_SPELLINGS = "|".join(
    f"{who} {what}"
    for what in ("", "id", "number", "no", "nr", "num", "code", "identifier", "uid")
    for who in ("patient", "pat", "pt", "subject", "participant", "person")
)
PATIENT = f"patient|{_SPELLINGS}|patients|mrn|pid|medical record number|nhs number|hospital number"
_SOUNDS_LIKE_AN_ID = re.compile(r"pat|subj|case|name|(?<![a-z])(id|no|nr|number|code|mrn|key)(?![a-z])|id$|#", re.I)
_CODE = re.compile(r"[^\W\d]{1,8}[-_]?\d{1,12}|\d{5,}")
_ANY_CODE = re.compile(r"(?=.*\d)[\w-]+")
_DESCRIBES = re.compile(
    r"(?<![a-z])(age|sex|gender|weight|height|size|date|time|year|position|width|rows|columns|spacing|pixels?|score|slice|frame)(?![a-z])|patholog",
    re.I,
)
_FEWEST_PATIENTS = 5
_EMPTY = {"n/a", "#n/a", "na", "nan", "null", "-", "--", "—", "?"}
_NOT_KNOWN = {"label": _EMPTY, "patient": _EMPTY | {"none", "unknown", "missing", "ditto", "same", '"', "''"}}
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")  # What a spreadsheet makes of a long number.


def read_with_patients(
    path: Path, required: Sequence[str], optional: Sequence[str], folder: Folder, *, must_have_it: bool = False
) -> Table:
    """As `read_table`, with a `patient` in each row as the dataset's answers have it."""
    chosen = (folder.answers.patient_column or "").replace("|", " ")
    names = "patient=" if chosen.lower() == NONE else f"patient={chosen}" if chosen else PATIENT
    table = read_table(path, required, [*optional, names])
    if must_have_it and chosen and chosen.lower() != NONE and "patient" not in table.found:
        raise DataError(f"{path}: has no column '{chosen}', which patient_column names. Correct one of them.")
    for row in table:
        row |= {name: "" for name in ("patient", "label") if row.get(name, "").lower() in _NOT_KNOWN[name]}
    find_split_column(table)
    if folder.answers.blank_patients == "above":
        for above, row in pairwise(table):
            row["patient"] = row["patient"] or above["patient"]
    return table


def about_columns(table: Table, folder: Folder, *, has_patients: bool) -> Iterator[DataIssue]:
    """`has_patients` says that the cases' own headers or layout name them all."""
    if table.unused:
        cause, fix = "has columns that are not used", "Nothing needs doing."
        yield DataIssue(file=table.path, cause=cause, fix=fix, detail=", ".join(table.unused), left_out=False)
    yield from unknown_split_cells(table, folder)
    patients = [row["patient"] for row in table if row["patient"]]
    for patient in list(filter(_ROUNDED.fullmatch, patients))[:1]:
        cause, fix = "a spreadsheet has rounded its ids, so patients are merged", "Export that column as text."
        yield DataIssue(file=table.path, cause=cause, fix=fix, detail=patient, left_out=False)
    if has_patients:
        return
    if patients and folder.answers.blank_patients == "ask" and _may_be_merged(table):
        cause, fix = "names a patient on some rows only, as merged cells do", "If they are not known, write unknown."
        yield open_question(table.path, cause, "blank_patients: above", fix)
    elif not folder.answers.patient_column and len(set(patients)) == len(patients):
        for heading in [heading for heading in table.unused if _may_name_patients(heading, table)][:1]:
            answer = "patient_column: '{}'".format(" ".join(heading.replace("'", "''").split()))
            otherwise = "write the heading of the right one" if patients else f"write {NONE}"
            yield open_question(table.path, "has a column that may name patients", answer, f"If not, {otherwise}.")


def _may_be_merged(rows: Sequence[Row]) -> bool:
    named = [row["patient"] for row in rows if row["patient"]]
    return bool(rows[0]["patient"]) and len(set(named)) == len(named) < len(rows)


def _may_name_patients(heading: str, table: Table) -> bool:
    """Only a column with repeats can change a split."""
    cells = table.unused[heading]
    values = set(filter(None, cells))
    has_repeats = _FEWEST_PATIENTS <= len(values) < sum(map(bool, cells)) and len(cells) < 100 * len(values)
    if not has_repeats or _DESCRIBES.search(heading.replace("_", " ")):
        return False
    if "patient" in table.found and any(row["patient"] for row in table):
        return bool(re.fullmatch(PATIENT, " ".join(words_in(heading))))
    return bool(_SOUNDS_LIKE_AN_ID.search(heading) or all(map(_CODE.fullmatch, values)) or _behaves_so(cells, table))


def _behaves_so(cells: Sequence[str], table: Table) -> bool:
    """A patient's rows mostly have one label, or stand together."""
    if len(values := set(cells)) < 2 * _FEWEST_PATIENTS or not all(map(_ANY_CODE.fullmatch, values - {""})):
        return False
    labels = [row.get("label", "") for row in table]
    slack = len(values) + 0.1 * (len(cells) - len(values))
    runs = sum(1 for _ in groupby(cells))
    is_balanced = max(Counter(labels).values()) < 0.8 * len(labels)
    has_one_label = is_balanced and len(set(zip(cells, labels, strict=True))) <= slack
    return len(cells) >= 1.5 * len(values) and (runs <= slack or has_one_label)
