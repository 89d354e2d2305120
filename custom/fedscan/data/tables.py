"""Reads label sheets and manifests as people save them, and writes tables that are safe to open."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

from fedscan.errors import DataError
from fedscan.files import read_text, refuse_larger, write_atomically

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_LIMIT_MB = 200
_ROWS_ABOVE_HEADER = 30
_FORMULA = re.compile(r"'*[=+\-@]")

Row = dict[str, str]


def read_table(path: Path, required: Sequence[str]) -> list[Row]:
    """Rows as text, keyed by lower-case column name. The header is the first row that has the required columns."""
    try:
        for rows in _readings(path):
            for cells in itertools.islice(rows, _ROWS_ABOVE_HEADER):
                header = [cell.strip().lower() for cell in cells]
                if set(required) <= set(header):
                    return _rows_under(header, rows, path)
    except (csv.Error, BadZipFile) as error:
        raise DataError(f"{path}: cannot be read as a table ({error}). Save it again as CSV or xlsx.") from None
    raise DataError(f"{path}: has no header row with the columns {', '.join(required)}. Add or rename them.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    # An apostrophe stops a spreadsheet from running a name as a formula; `read_table` takes it off again.
    quoted = ([f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows)
    csv.writer(text).writerows([header, *quoted])
    write_atomically(path, text.getvalue())


def _readings(path: Path) -> Iterator[Iterator[Sequence[str]]]:
    """Each way of reading the file as rows: one for each sheet, or for each separator."""
    if path.suffix.lower() == ".xlsx":
        import openpyxl  # Slow to import, and most datasets have no workbook.

        refuse_larger(path, limit_mb=_LIMIT_MB)
        for sheet in openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True):
            yield (["" if cell is None else str(cell) for cell in row] for row in sheet.values)
    else:
        text = read_text(path, limit_mb=_LIMIT_MB)
        for separator in ",;\t":
            yield csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _rows_under(header: list[str], rows: Iterator[Sequence[str]], path: Path) -> list[Row]:
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise DataError(f"{path}: has more than one column named '{repeated[0]}'. Rename or remove one.")
    table = []
    for row in rows:
        cells = [_unquoted(cell.strip()) for cell in row]
        if any(cells[len(header) :]):
            raise DataError(f"{path}: the row '{cells[0]}' has more cells than the header. Quote cells with commas.")
        if any(cells) and [cell.lower() for cell in cells] != header:
            table.append(dict(itertools.zip_longest(header, cells[: len(header)], fillvalue="")))
    return table


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
