"""Reads label sheets and manifests as people save them, and writes tables that are safe to open."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from fedscan.errors import DataError
from fedscan.files import read_text, refuse_larger, write_atomically

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")
_LIMIT_MB = 200
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 30
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\u200b\ufeff]|^```\w*$")  # What pasting and exports leave.
_FORMULA = re.compile(r"'*[=+\-@]")
csv.field_size_limit(2**24)  # A manifest's outlines can be long.

Row = dict[str, str]
_Rows = Iterator[Sequence[str]]


class MissingColumns(DataError):
    """The file is a table, but not of the kind that was asked for."""


class Table(list[Row]):
    """A table's rows, and what else it holds."""

    def __init__(self, path: Path, found: Collection[str]) -> None:
        self.path, self.found = path, set(found)  # The names of the wanted columns that it has.
        self.unused: dict[str, list[str]] = {}  # Each other column's cells, by its heading.

    def use(self, name: str, cells: Iterable[str], *headings: str) -> None:
        """Fills a wanted column from others, which were known by what they hold."""
        for row, cell in zip(self, cells, strict=True):
            row[name] = cell
        self.found.add(name)
        self.unused = {heading: own for heading, own in self.unused.items() if heading not in headings}


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Rows as text, with only the named columns. A name may list other spellings, as in 'image|file name'.

    In 'patient=mrn', the name before the sign is only the rows' key.

    Letter case, spaces and punctuation in the header do not matter, and a title may stand above it.
    """
    best: tuple[dict[str, int], Sequence[str], Iterator[tuple[int, Sequence[str]]]] | None = None
    is_workbook, sheets = _is_workbook(path), defaultdict[frozenset[str], dict[int, object]](dict)
    try:
        for sheet, rows in enumerate(_readings(path)):
            top = list(itertools.islice(rows, _ROWS_ABOVE_HEADER))
            for number, cells in enumerate(top):
                places = _places(cells, [*required, *optional], path)
                if not all(_key(name) in places for name in required):
                    continue
                if is_workbook and any(map(any, top[number + 1 :])):
                    sheets[frozenset(places)][sheet] = top[number:]
                if not best or _fit(places, cells, required) > _fit(*best[:2], required):
                    best = places, cells, enumerate(itertools.chain(top[number + 1 :], rows), start=number + 2)
        if best and len(set(map(str, sheets[frozenset(best[0])].values()))) > 1:
            raise DataError(
                f"{path}: has the same columns on several sheets. Put all the rows on one, and keep only it."
            )
        if best:
            return _table_under(*best, list(map(_key, (*required, *optional))), path)
    except DataError, OSError:
        raise
    except Exception as error:  # Each library has errors of its own.
        raise DataError(f"{path}: cannot be read as a table ({error}). Save it again as CSV or xlsx.") from None
    names = ", ".join(_key(name) for name in required)
    raise MissingColumns(f"{path}: has no header row with the columns: {names}. Add or rename them.")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    # An apostrophe stops a spreadsheet from running a name as a formula; `read_table` takes it off again.
    quoted = ([f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows)
    csv.writer(text).writerows([header, *quoted])
    write_atomically(path, text.getvalue(), private=True)


def label_in(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower().removesuffix(".")


def number(text: object, source: object) -> float:
    """With a decimal point or comma. Coordinates and counts are too small to have a thousands separator."""
    try:
        if math.isfinite(value := float(str(text).replace(",", "."))):
            return value
    except ValueError:
        pass
    raise DataError(f"{source}: '{text}' is not a number. Correct it.")


def _readings(path: Path) -> Iterator[_Rows]:
    """Each way of reading the file as rows: one for each sheet, or for each separator."""
    refuse_larger(path, limit_mb=_LIMIT_MB)
    if path.suffix.lower() == ".xlsx":
        import openpyxl  # Slow to import, and most datasets have no workbook.

        for sheet in openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True):
            sheet.reset_dimensions()  # Some writers declare too few rows, or a million too many.
            yield ([_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows())
    elif path.suffix.lower() == ".xls":
        import xlrd

        for sheet in xlrd.open_workbook(file_contents=path.read_bytes(), logfile=io.StringIO()):
            yield ([_shown(cell.value) for cell in row] for row in sheet)
    else:
        text = read_text(path, limit_mb=_LIMIT_MB)
        for separator in _SEPARATORS:
            yield csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=separator != "\t")


def _fit(places: dict[str, int], header: Sequence[str], required: Sequence[str]) -> tuple[int, int]:
    """With no heading to look for, the header is the first of the widest rows."""
    return len(places), 0 if required else sum(map(bool, header))


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xls")


def _shown(value: Any, number_format: str | None = None) -> str:
    """As the spreadsheet shows it: 75 formatted as 00000 is the id 00075."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(number_format) if number_format and set(number_format) == {"0"} else 0)
    return "" if value is None else str(value)


def _key(name: str) -> str:
    return re.split("[|=]", name)[0]


def _places(cells: Sequence[str], names: Sequence[str], path: Path) -> dict[str, int]:
    header, places = [_plain(cell) for cell in cells], {}
    for name in names:
        spellings = _plain_spellings(name)
        if found := next((plain for plain in spellings if plain in header), None):
            places[_key(name)] = header.index(found)
    return places


@cache
def _plain_spellings(name: str) -> list[str]:
    return list(map(_plain, (name.partition("=")[2] if "=" in name else name).split("|")))


def _table_under(
    places: dict[str, int],
    header: Sequence[str],
    rows: Iterator[tuple[int, Sequence[str]]],
    names: list[str],
    path: Path,
) -> Table:
    plain_header, is_text = [_plain(cell) for cell in header], not _is_workbook(path)
    for name in (plain_header[place] for place in places.values() if plain_header.count(plain_header[place]) > 1):
        raise DataError(f"{path}: has more than one column named '{name}'. Rename or remove one.")
    table = Table(path, set(places))
    others: dict[int, list[str]] = {place: [] for place in range(len(header)) if place not in places.values()}
    for line, row in rows:
        cells = [_unquoted(_UNSEEN.sub("", cell).strip()) for cell in row]
        if is_text and any(_holds_rows(cell, len(header)) for cell in cells if "\n" in cell):
            raise DataError(f"{path}, line {line}: a quote opens and takes in the rows below. Close it, or remove it.")
        if is_text and any(cells[len(header) :]):
            raise DataError(f"{path}: the row '{cells[0]}' has more cells than the header. Quote cells with commas.")
        values = {name: cells[place] for name, place in places.items() if place < len(cells)}
        if any(values.values() if places else cells) and row != header:
            table.append(dict.fromkeys(names, "") | values)
            for place, column in others.items():
                column += cells[place : place + 1] or [""]
    table.unused = {
        header[place].strip() or f"column {place + 1}": cells for place, cells in others.items() if any(cells)
    }
    return table


def _holds_rows(cell: str, columns: int) -> bool:
    _, *below = filter(None, cell.split("\n"))
    counts = ({line.count(separator) for line in below[:-1] or below} for separator in _SEPARATORS)
    return any(min(each, default=0) >= max(1, columns - 1) for each in counts)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
