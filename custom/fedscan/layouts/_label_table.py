"""A table of labels, joined to images by file name, by a DICOM id or by patient."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedscan.data.case import SEPARATOR, Case, DataIssue, labels_in
from fedscan.data.folder import Folder, folded, no_row, split_named
from fedscan.data.images import stem_of
from fedscan.data.labels import plain_id
from fedscan.data.naming import CHANNEL_WORD, named_channel
from fedscan.data.tables import TABLE_SUFFIXES, MissingColumns, Row, label_in, read_table
from fedscan.errors import DataError

FILE = "image|image path|image file|image filename|image name|images|file|file name|file path|path|image id|image index"
LABEL = "label|labels|class|diagnosis|pathology|category|classification|finding labels"
PATIENT = "patient|patient id|patients|patient number|subject|subject id|mrn|pid"
SPLIT = "split|subset|set"
# From the most exact way of naming images to the least.
_KEYS = (
    "instance|sop instance uid|sop uid",
    FILE,
    "series|series instance uid|series uid",
    "accession|accession number|accession no",
    "study|study instance uid|study uid",
    PATIENT,
)


def find_label_table(folder: Folder) -> tuple[Path, list[Row]] | None:
    found = []
    for path in (file for file in folder.files if file.suffix.lower() in TABLE_SUFFIXES and _may_be_table(file)):
        try:
            rows = read_table(path, [LABEL], (*_KEYS, SPLIT))
        except MissingColumns:
            continue
        if any(row[key.partition("|")[0]] for row in rows for key in _KEYS):
            found.append((path, rows))
    if len(found) > 1:
        raise DataError(f"{folder.root}: both {found[0][0]} and {found[1][0]} hold labels. Keep one table.")
    return found[0] if found else None


def labelled(cases: Iterable[Case], folder: Folder, table: Path, rows: list[Row]) -> Iterator[Case | DataIssue]:
    by_key: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        key = next((name for name in (key.partition("|")[0] for key in _KEYS) if row[name]), "label")
        by_key[key, folded(row[key].replace("\\", "/")).removeprefix("./")].append(row)
    by_plain_id = {(key, plain_id(text)): (key, text) for key, text in by_key}
    keyed, used = [(case, _keys_of(case, folder)) for case in cases], set()
    exact = {key for _, keys in keyed for key in keys}
    for case, keys in keyed:
        # An id without its leading zeros will do, unless it is exactly someone else's.
        loose = [
            match for kind, text in keys if (match := by_plain_id.get((kind, plain_id(text)))) and match not in exact
        ]
        if not (key_found := next((key for key in (*keys, *loose) if key in by_key), None)):
            yield no_row(case.image, table)
            continue
        used.add(key_found)
        row, labels = by_key[key_found][0], {labels_in(label_in(row["label"])) for row in by_key[key_found]}
        if len(labels) > 1:
            cause, detail = (
                "has rows with different labels",
                ", ".join(sorted(SEPARATOR.join(sorted(cell)) for cell in labels)),
            )
            fix = f"Keep one row in {table.name}, joining its labels with '{SEPARATOR}', or name each file there."
            yield DataIssue(file=case.image, cause=cause, fix=fix, detail=detail)
        else:
            patient = "" if case.image in folder.dicom and key_found[0] == "patient" else row["patient"] or case.patient
            yield case.with_label(
                label_in(row["label"]), patient=patient, split=split_named(row["split"]) or case.split
            )
    for _, text in (key for key in by_key if key not in used):
        yield DataIssue(file=table, cause="a row matches no image", fix="Correct its id.", detail=text, left_out=False)


def _may_be_table(file: Path) -> bool:
    return file.suffix.lower() != ".txt" or "label" in file.stem.lower()


def _keys_of(case: Case, folder: Folder) -> list[tuple[str, str]]:
    header, image = folder.dicom.get(case.image), case.image
    keys = [("image", name) for name in (*_tails(image), stem_of(image))]
    if header:
        ids = [(kind, getattr(header, kind)) for kind in ("series", "accession", "study", "patient")]
        keys = [("instance", header.instance), *keys, ("image", header.instance), *ids]
    # A folder named after the patient does as well as a header.
    keys += [("patient", name) for name in folder.folders_of(image)[:1]]
    if folder.is_volume_format(image) or (header and header.is_slice):
        # A volume also goes by its folder, or by its name without the channel.
        name, channel = named_channel(image)
        names = [] if header else [stem_of(image), name if CHANNEL_WORD.fullmatch(channel) else ""]
        keys += [("image", text) for text in (*names, *(_tails(image.parent) if folder.folders_of(image) else ()))]
        keys += [("patient", text) for text in (*names, *reversed(folder.folders_of(image)))]
    return [(kind, folded(text)) for kind, text in keys if text]


def _tails(path: Path) -> list[str]:
    return [str(path), *("/".join(path.parts[-count:]) for count in range(len(path.parts) - 1, 0, -1))]
