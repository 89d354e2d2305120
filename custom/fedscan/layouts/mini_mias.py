"""mini-MIAS: `mdbNNN.pgm`, and `Info.txt` with a circle for each lesion, measured from the bottom left."""

from collections import defaultdict
from collections.abc import Iterator

from fedscan.data.case import BENIGN, MALIGNANT, NORMAL, Case, DataIssue, Region, gravest
from fedscan.data.folder import Folder, unlisted
from fedscan.data.images import read_shape
from fedscan.errors import DataError
from fedscan.files import read_text

_FILMS, _INFO = r"mdb\d{3}\.\w+", r"[^/]*info[^/]*\.txt"
_SEVERITIES = {"B": BENIGN, "M": MALIGNANT}


def recognises(folder: Folder) -> bool:
    return bool(folder.named(_FILMS) and folder.named(_INFO))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    info, films = folder.only(_INFO), {file.stem.lower(): file for file in folder.named(_FILMS)}
    rows = defaultdict(list)
    for cells in map(str.split, read_text(info, limit_mb=1).upper().splitlines()):
        if cells and cells[0].startswith("MDB") and cells[0][3:].isdecimal():
            if cells[2:3] != ["NORM"] and "".join(cells[3:4]) not in _SEVERITIES:
                raise DataError(f"{info}: the row '{' '.join(cells)}' is neither NORM, B nor M. Correct it.")
            rows[cells[0].lower()].append(cells)
    for name, film_rows in rows.items():
        image = films.get(name, info.parent / f"{name}.pgm")
        lesions = [cells for cells in film_rows if cells[2] != "NORM"]
        bottom = read_shape(image)[0] - 1
        # A lesion with no coordinates still makes its film abnormal.
        placed = [cells for cells in lesions if cells[6:] and "".join(cells[4:7]).isdecimal()]
        circles = tuple(
            Region("circle", ((int(x), bottom - int(y), int(radius)),), _SEVERITIES[severity])
            for severity, x, y, radius in (cells[3:7] for cells in placed)
        )
        label = gravest(_SEVERITIES[cells[3]] for cells in lesions)
        subtype = lesions[0][2].lower() if lesions else NORMAL
        yield Case.of(image=image, regions=circles, label=label, subtype=subtype, patient=str((int(name[3:]) + 1) // 2))
    yield from unlisted(films.values(), {films[name] for name in rows if name in films}, info)
