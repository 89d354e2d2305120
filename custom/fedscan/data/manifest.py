"""The manifest: a table with one row a case. And its counterpart, with one row a finding."""

from collections.abc import Iterable
from pathlib import Path

from fedscan.data.case import Case, Finding, Split
from fedscan.data.tables import write_table
from fedscan.files import refuse_existing

COLUMNS = ("image", "mask", "label", "patient", "group", "split")
MASK_SEPARATOR = "|"
SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def write_manifest(path: Path, cases: Iterable[Case]) -> None:
    rows = (
        (case.image, MASK_SEPARATOR.join(map(str, case.masks)), case.label, case.patient, case.group, case.split)
        for case in cases
    )
    write_table(path, COLUMNS, rows)


def refuse_replacing_a_source(manifest: Path, data: Path) -> None:
    """A manifest that fedscan wrote may be written again. One that is the dataset's own, or any other file, may not."""
    if manifest.is_file() and not manifest.resolve().is_relative_to(data.resolve()):
        with manifest.open("rb") as file:
            if file.readline().strip() == ",".join(COLUMNS).encode():
                return
    refuse_existing([manifest])


def write_findings(path: Path, findings: Iterable[Finding]) -> None:
    rows = ((item.file, "yes" if item.left_out else "no", item.cause, item.detail, item.fix) for item in findings)
    write_table(path, ("file", "left_out", "cause", "detail", "fix"), rows)
