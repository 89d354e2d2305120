"""INbreast: DICOM files named for their patient, a table of BI-RADS assessments, and OsiriX outlines."""

import plistlib
import re
from collections.abc import Iterator
from pathlib import Path
from xml.parsers.expat import ExpatError

from fedscan.data.case import BENIGN, MALIGNANT, NORMAL, Case, DataIssue, Region
from fedscan.data.folder import Folder, unlisted
from fedscan.data.tables import read_table

_TABLES = r"inbreast[^/]*\.(csv|xlsx?)"
_LABELS = {"1": NORMAL, "2": BENIGN, "3": BENIGN, "4": MALIGNANT, "5": MALIGNANT, "6": MALIGNANT}
_SPELLINGS = {"calcifications": "calcification", "assymetry": "asymmetry", "espiculated region": "spiculated region"}


def recognises(folder: Folder) -> bool:
    return bool(folder.named(_TABLES))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    table = min(folder.take(_TABLES), key=lambda file: file.suffix.lower())  # The CSV, if both are there.
    images = {file.name.partition("_")[0]: file for file in folder.named(r"\d+_[0-9a-z]+_[^/]+\.dcm")}
    outlines = {file.stem: file for file in folder.take(r"\d+\.xml")}
    listed = set()
    for row in read_table(table, ("file name", "bi-rads")):
        name, assessment = row["file name"].removesuffix(".0"), row["bi-rads"].lower().removesuffix(".0")
        if not name:  # The workbook ends with totals.
            continue
        listed.add(image := images.get(name, table.parent / "AllDICOMs" / f"{name}_.dcm"))
        if assessment[:1] not in _LABELS:
            yield DataIssue(
                file=image, cause="its BI-RADS is not 1 to 6", fix=f"Correct it in {table.name}.", detail=assessment
            )
            continue
        try:
            regions = tuple(_outlines(outlines[name])) if name in outlines else ()
        except (ExpatError, ValueError, KeyError, IndexError) as error:
            yield DataIssue(
                file=outlines[name], cause="annotation cannot be read", fix="Copy it again.", detail=str(error)
            )
            continue
        label, patient = _LABELS[assessment[0]], image.name.split("_")[1]
        yield Case.of(image=image, regions=regions, label=label, subtype=f"bi-rads {assessment}", patient=patient)
    yield from unlisted(images.values(), listed, table)
    cause = "labels are BI-RADS assessments, not pathology: 1 is normal, 2 and 3 benign, 4 to 6 malignant"
    yield DataIssue(
        file=table, cause=cause, fix="To change that, map names such as 'bi-rads 4a' in label_map.", left_out=False
    )


def _outlines(file: Path) -> Iterator[Region]:
    for region in plistlib.loads(file.read_bytes())["Images"][0]["ROIs"]:
        name = region.get("Name", "").strip().lower()
        points = tuple(float(value) for point in region["Point_px"] for value in re.sub(r"[()]", "", point).split(","))
        if points:
            yield Region("outline", (points,), _SPELLINGS.get(name, name))
