"""The manifest: a table with one row a case. And its counterpart, with one row a finding."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from fedscan.data.case import SEPARATOR, Case, DataIssue, LabelMapRef, Region, Structure
from fedscan.data.folder import Folder
from fedscan.data.formats.dicom_header import read_header
from fedscan.data.mask_values import MASK_VALUE, value_name, value_named
from fedscan.data.naming import place_of
from fedscan.data.tables import write_table
from fedscan.errors import DataError
from fedscan.files import refuse_existing

COLUMNS = ("image", "mask", "label", "patient", "group", "split")
EXTRA_COLUMNS = (
    *("frame", "subtype", "stratum", "series", "slice_files", "channels", "channel_names", "channel_frames"),
    *("structures", "ignore", "background", "by_colour", "colours_are_one_class", "regions", "patient_assumed"),
)
REGIONS = TypeAdapter(tuple[Region, ...], config={"allow_inf_nan": False})
_STRUCTURE = re.compile(
    rf"(?P<name>.+?)\s*(=\s*(?P<values>{MASK_VALUE}(\s*\+\s*{MASK_VALUE})*))?\s*(>\s*(?P<number>\d+))?"
)

_SlicesIn = Callable[[Path], dict[str, set[Path]]]


def write_manifest(path: Path, cases: Sequence[Case]) -> None:
    """Extra columns appear only where a case needs them. No image is decoded."""
    slices_in = cache(_slices_in)
    rows = [_row(case, slices_in) for case in cases]
    extras = [name for name in EXTRA_COLUMNS if any(row[name] not in (None, "") for row in rows)]
    write_table(path, [*COLUMNS, *extras], ([row[name] for name in (*COLUMNS, *extras)] for row in rows))


def refuse_replacing_a_source(manifest: Path, data: Path) -> None:
    """A manifest that fedscan wrote may be written again. One that is the dataset's own, or any other file, may not."""
    if manifest.is_file() and not manifest.resolve().is_relative_to(data.resolve()):
        with manifest.open("rb") as file:
            if not (header := file.readline()) or header.startswith(",".join(COLUMNS).encode()):
                return
    refuse_existing([manifest])


def write_findings(path: Path, findings: Iterable[DataIssue]) -> None:
    rows = ((item.file, "yes" if item.left_out else "no", item.cause, item.detail, item.advice) for item in findings)
    write_table(path, ("file", "left_out", "cause", "detail", "fix"), rows)


def items_in(cell: str) -> list[str]:
    return list(filter(None, map(str.strip, cell.split(SEPARATOR))))


def read_structures(cell: str, table: Path) -> tuple[Structure, ...]:
    """`liver=1` is a value, `whole=1+2>1` is several that are predicted as 1, and `liver>1` is a file of its own."""
    structures = []
    for item in items_in(cell):
        match = _STRUCTURE.fullmatch(item)
        values = tuple(map(value_named, match["values"].split("+"))) if match and match["values"] else ()
        number = int(match["number"]) if match and match["number"] else values[0] if len(values) == 1 else 0
        if not match or not number:
            raise DataError(
                f"{table}: '{item}' is not a structure. Write NAME=VALUE as in 'liver=1', or 'whole=1+2>1' for "
                "several values that are predicted as 1. Number none as 0."
            )
        structures.append(Structure(match["name"].lower(), values, number))
    if not len({one.name for one in structures}) == len({one.number for one in structures}) == len(structures):
        raise DataError(f"{table}: two of the structures '{cell}' share a name or a number. Give each its own.")
    return tuple(structures)


def _structure_text(structure: Structure) -> str:
    values = f"={'+'.join(map(value_name, structure.values))}" if structure.values else ""
    return f"{structure.name}{values}{'' if structure.values == (structure.number,) else f'>{structure.number}'}"


def _row(case: Case, slices_in: _SlicesIn) -> dict[str, object]:
    plain = {name: getattr(case, name) for name in ("label", "patient", "group", "split", "subtype", "stratum")}
    places, label_map = [place_of(image) for image in case.images], case.label_map or LabelMapRef(())
    return {
        **plain,
        **_series_cells(case, places, slices_in),
        "patient_assumed": "yes" * case.patient_assumed,
        "image": places[0],
        "mask": _joined(case.masks),
        "frame": None if case.is_volume else case.frame,
        "regions": REGIONS.dump_json(case.regions).decode() if case.regions else "",
        "channels": _joined(places) if len(places) > 1 else "",
        "channel_names": _joined(image.name for image in case.images),
        "channel_frames": _joined(image.frame for image in case.images) if case.is_volume else "",
        "structures": _joined(map(_structure_text, label_map.structures)),
        "ignore": None if label_map.ignore is None else value_name(label_map.ignore),
        "background": value_name(label_map.background) if label_map.background else "",
        "by_colour": "yes" if label_map.by_colour else "",
        "colours_are_one_class": "yes" if label_map.colours_are_one_class else "",
    }


def _series_cells(case: Case, places: list[Path], slices_in: _SlicesIn) -> dict[str, object]:
    """Slices are listed only if the folder and the UID would also give others."""
    series = {image: place for image, place in zip(case.images, places, strict=True) if len(image.files) > 1}
    uids = {image: read_header(image.files[0]).series for image in series}
    is_plain = all(slices_in(place).get(uids[image]) == set(image.files) for image, place in series.items())
    files = [] if is_plain else [os.path.relpath(file, places[0]) for image in series for file in image.files]
    return {"series": _joined(uids.get(image) for image in case.images), "slice_files": _joined(files)}


def _joined(values: Iterable[object]) -> str:
    """Empty if all of them are."""
    texts = ["" if value is None else str(value) for value in values]
    return SEPARATOR.join(texts) if any(texts) else ""


def _slices_in(place: Path) -> dict[str, set[Path]]:
    """By their series' UID."""
    slices = defaultdict(set)
    for file, header in Folder(place).dicom.items() if place.is_dir() else ():
        if header.is_slice:
            slices[header.series].add(file)
    return slices
