"""A table of labels or of patients, joined to images by file name, by a DICOM id or by patient."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations
from pathlib import Path

from fedscan.data.assign import earliest
from fedscan.data.case import SEPARATOR, Case, DataIssue, labels_in
from fedscan.data.folder import Folder, folded, no_row
from fedscan.data.images import stem_of
from fedscan.data.labels import patient_key, plain_id
from fedscan.data.naming import CHANNEL_WORD, named_channel
from fedscan.data.split_names import split_within
from fedscan.data.tables import TABLE_SUFFIXES, MissingColumns, Row, Table, label_in
from fedscan.errors import DataError
from fedscan.layouts._columns import find_file_column, find_one_hot_columns
from fedscan.layouts._nobody import is_nobody
from fedscan.layouts._patient_column import about_columns, read_with_patients
from fedscan.layouts._patients import PATIENT_ID

FILE = "image|image path|image file|image filename|image name|images|file|file name|file path|path|image id|image index"
LABEL = "label|labels|class|diagnosis|pathology|category|classification|finding labels|dx"
SPLIT = "split|subset|set"
# From the most exact way of naming images to the least.
_KEYS = {
    "instance": "instance|sop instance uid|sop uid",
    "image": FILE,
    "series": "series|series instance uid|series uid",
    "accession": "accession|accession number|accession no",
    "study": "study|study instance uid|study uid",
}

_Key = tuple[str, str]


def find_label_tables(folder: Folder, *, need_labels: bool = True) -> list[Table]:
    """Several with labels must each be for rows of their own, as `train.csv` and `test.csv` are."""
    paths = (file for file in folder.files if _may_be_table(file) and file not in folder.used)
    found = [table for path in paths if (table := _read(path, folder))]
    labelling = [table for table in found if "label" in table.found]
    for first, second in combinations(labelling, 2):
        if set(map(_key_of, first)) & set(map(_key_of, second)):
            raise DataError(f"{folder.root}: both {first.path} and {second.path} hold labels. Keep one table.")
    return found if labelling or not need_labels else []


def find_patient_tables(cases: list[Case], folder: Folder) -> list[Table]:
    """Beside a layout's own table, those that add only the patients that it lacks."""
    if not any(case.patient or case.group or case.image in folder.dicom for case in cases):
        with suppress(DataError):
            tables = find_label_tables(folder, need_labels=False)
            return [table for table in tables if table.found & {"patient", "label"} == {"patient"}]
    return []


def labelled(
    cases: Iterable[Case], folder: Folder, tables: list[Table], *, need_rows: bool = True
) -> Iterator[Case | DataIssue]:
    """Without `need_rows` the cases stand by themselves, and the tables add what they know."""
    folder.used.update(table.path for table in tables)
    cases, issues = list(cases), list[DataIssue]()
    had_patients = all(case.has_patient_id or case.image in folder.dicom for case in cases)
    # Those without labels come first, since the labels may be listed by patient.
    for has_labels in (False, True):
        if own := [table for table in tables if ("label" in table.found) == has_labels]:
            listing = list(_joined(cases, folder, own, need_rows=need_rows and has_labels))
            cases = [item for item in listing if isinstance(item, Case)]
            issues += [item for item in listing if isinstance(item, DataIssue)]
    yield from cases
    yield from issues
    naming = [table for table in tables if "patient" in table.found]
    for table in tables:
        yield from about_columns(table, folder, has_patients=had_patients or (bool(naming) and table not in naming))


def _read(path: Path, folder: Folder) -> Table | None:
    if not (table := _under_any_header(path, folder)):
        return None
    has_key = not table.found.isdisjoint(_KEYS) or find_file_column(table, folder)
    if has_key and "label" not in table.found:
        find_one_hot_columns(table)
    for row in table:
        row["split"] = row["split"] or split_within(path.stem) or ""
    is_of_use = "label" in table.found or "image" in table.found or (has_key and "patient" in table.found)
    return table if is_of_use and any(_key_of(row)[1] for row in table) else None


def _under_any_header(path: Path, folder: Folder) -> Table | None:
    optional = (*_KEYS.values(), LABEL, SPLIT)
    for column in (LABEL, FILE):
        with suppress(MissingColumns):
            return read_with_patients(path, [column], optional, folder)
    with suppress(DataError):  # It may be no table of cases at all, and is then named as not used.
        return read_with_patients(path, [], optional, folder)
    return None


def _joined(cases: list[Case], folder: Folder, tables: list[Table], *, need_rows: bool) -> Iterator[Case | DataIssue]:
    by_key: dict[_Key, list[Row]] = defaultdict(list)
    for row in (row for table in tables for row in table):
        by_key[_key_of(row)].append(row)
    by_plain_id = {(key, plain_id(text)): (key, text) for key, text in by_key}
    by_patient = any(kind == "patient" for kind, _ in by_key)
    keyed, used = [(case, _keys_of(case, folder, by_patient=by_patient)) for case in cases], set()
    exact = {key for _, keys in keyed for key in keys}
    classes = {label_in(row["label"]) for table in tables for row in table if not row["label"].isdecimal()}
    for case, keys in keyed:
        # An id without its leading zeros will do, unless it is exactly someone else's.
        loose = (
            match for kind, text in keys if (match := by_plain_id.get((kind, plain_id(text)))) and match not in exact
        )
        if key_found := next((key for key in chain(keys, loose) if key in by_key), None):
            used.add(key_found)
            is_own = key_found[0] == "patient" and case.image in folder.dicom
            item = _with_rows(case, by_key[key_found], tables[0].path, folder, is_own=is_own)
            yield _unless_contradicted(item, classes, folder) if isinstance(item, Case) else item
        elif need_rows:
            yield no_row(case.image, tables[0].path)
        else:
            yield from (case, replace(no_row(case.image, tables[0].path), left_out=False))
    for table in tables:
        for _, text in dict.fromkeys(key for key in map(_key_of, table) if key not in used):
            cause, fix = "a row matches no image", "Correct its id."
            yield DataIssue(file=table.path, cause=cause, fix=fix, detail=text, left_out=False)


def _with_rows(case: Case, rows: list[Row], table: Path, folder: Folder, *, is_own: bool) -> Case | DataIssue:
    """`is_own` says that the rows were found by the patient in the case's own header."""
    labels = {labels_in(label_in(row["label"])) for row in rows if row["label"]}
    if len(labels) > 1 and not case.regions:
        detail = ", ".join(sorted(SEPARATOR.join(sorted(cell)) for cell in labels))
        fix = f"Keep one row in {table.name}, joining its labels with '{SEPARATOR}', or name each file there."
        return DataIssue(file=case.image, cause="has rows with different labels", fix=fix, detail=detail)
    if len(rows) > 1 and len({patient_key(row["patient"]) for row in rows} - {""}) > 1:
        return DataIssue(file=case.image, cause="has rows with different patients", fix=f"Correct {table.name}.")
    patient = next(filter(None, (row["patient"] for row in rows)), "")
    return replace(
        case,
        labels=labels.pop() if len(labels) == 1 else case.labels,
        patient="" if is_own else patient or case.patient,
        patient_assumed=case.patient_assumed and not patient,
        split=earliest(folder.split_named(row["split"]) for row in rows) or case.split,
    )


def _unless_contradicted(case: Case, classes: set[str], folder: Folder) -> Case | DataIssue:
    homes = classes.intersection(folder.folders_of(case.image))
    if homes and case.labels and homes.isdisjoint(case.labels):
        cause, detail = "its row's label contradicts its folder", f"{case.label} in {min(homes)}"
        return DataIssue(file=case.image, cause=cause, fix="Correct the row, or move the image.", detail=detail)
    return case


def _key_of(row: Row) -> _Key:
    kind = next((name for name in _KEYS if row[name]), "patient")
    return kind, folded(row[kind].replace("\\", "/")).removeprefix("./")


def _may_be_table(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in TABLE_SUFFIXES and (suffix != ".txt" or "label" in file.stem.lower())


def _keys_of(case: Case, folder: Folder, *, by_patient: bool) -> list[tuple[str, str]]:
    header, image = folder.dicom.get(case.image), case.image
    keys = [("image", name) for name in (*_tails(image), stem_of(image), case.patient)]
    if header:
        ids = [(kind, getattr(header, kind)) for kind in ("series", "accession", "study", "patient")]
        keys = [("instance", header.instance), *keys, ("image", header.instance), *ids]
    # A folder named after the patient does as well as a header.
    keys += [("patient", name) for name in (case.patient, *folder.folders_of(image)[:1])]
    if folder.is_volume_format(image) or (header and header.is_slice):
        # A volume also goes by its folder, or by its name without the channel.
        name, channel = named_channel(image)
        names = [] if header else [stem_of(image), name if CHANNEL_WORD.fullmatch(channel) else ""]
        keys += [("image", text) for text in (*names, *(_tails(image.parent) if folder.folders_of(image) else ()))]
        keys += [("patient", text) for text in (*names, *reversed(folder.folders_of(image)))]
    elif by_patient and not header:
        keys += [
            ("patient", match[0]) for match in PATIENT_ID.finditer("/".join(image.parts[len(folder.root.parts) :]))
        ]
        if all(is_nobody(name) or folder.split_named(name) for name in folder.folders_of(image)):
            keys += [("patient", name) for name in (stem_of(image), re.split(r"[-_ ]", stem_of(image))[0])]
    return [(kind, folded(text)) for kind, text in keys if text]


def _tails(path: Path) -> list[str]:
    return [str(path), *("/".join(path.parts[-count:]) for count in range(len(path.parts) - 1, 0, -1))]
