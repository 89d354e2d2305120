"""The manifest: a table with one row a case. And its counterpart, with one row a finding."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from fedscan.data.case import SEPARATOR, Case, DataIssue, Region
from fedscan.data.tables import write_table
from fedscan.files import refuse_existing

COLUMNS = ("image", "mask", "label", "patient", "group", "split")
REGIONS = TypeAdapter(tuple[Region, ...], config={"allow_inf_nan": False})


def write_manifest(path: Path, cases: Sequence[Case]) -> None:
    """The columns frame, subtype, stratum and regions appear only where a case has them."""
    rows = [_row(case) for case in cases]
    extras = [
        name for name in ("frame", "subtype", "stratum", "regions") if any(row[name] not in (None, "") for row in rows)
    ]
    write_table(path, [*COLUMNS, *extras], ([row[name] for name in (*COLUMNS, *extras)] for row in rows))


def refuse_replacing_a_source(manifest: Path, data: Path) -> None:
    """A manifest that fedscan wrote may be written again. One that is the dataset's own, or any other file, may not."""
    if manifest.is_file() and not manifest.resolve().is_relative_to(data.resolve()):
        with manifest.open("rb") as file:
            if not (header := file.readline()) or header.startswith(",".join(COLUMNS).encode()):
                return
    refuse_existing([manifest])


def write_findings(path: Path, findings: Iterable[DataIssue]) -> None:
    rows = ((item.file, "yes" if item.left_out else "no", item.cause, item.detail, item.fix) for item in findings)
    write_table(path, ("file", "left_out", "cause", "detail", "fix"), rows)


def _row(case: Case) -> dict[str, object]:
    plain = {
        name: getattr(case, name)
        for name in ("image", "label", "patient", "group", "split", "frame", "subtype", "stratum")
    }
    regions = REGIONS.dump_json(case.regions).decode() if case.regions else ""
    return plain | {"mask": SEPARATOR.join(map(str, case.masks)), "regions": regions}
