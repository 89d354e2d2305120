"""A manifest, given itself or as `manifest.csv` at the top of the folder. Paths are relative to it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from fedscan.config.answers import NONE
from fedscan.data.case import SEPARATOR, SPLITS, Case, DataIssue, LabelMapRef, Region, UnusableFile, labels_in
from fedscan.data.folder import Folder
from fedscan.data.images import stem_of
from fedscan.data.manifest import EXTRA_COLUMNS, REGIONS, items_in, read_structures
from fedscan.data.mask_values import MASK_VALUE, value_named
from fedscan.data.tables import TABLE_SUFFIXES, Row, label_in, number
from fedscan.errors import DataError, suggest
from fedscan.layouts._dicom_series import no_image
from fedscan.layouts._label_table import FILE, LABEL, SPLIT
from fedscan.layouts._manifest_images import ManifestImages
from fedscan.layouts._patient_column import about_columns, read_with_patients
from fedscan.layouts._volumes import slices_of

PRECEDENCE = -1
LISTS_WHOLE_CASES = True

_YES = ("yes", "true", "1")
_OPTIONAL = ("mask|masks|mask path|mask file|mask filename", LABEL, "group|group id", SPLIT)


def recognises(folder: Folder) -> bool:
    return bool(_tables(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    table, *others = _tables(folder)
    if others:
        raise DataError(f"{folder.root}: holds both {table.name} and {others[0].name}. Name the one to use.")
    images, seen = ManifestImages(table, folder), set()
    rows = read_with_patients(table, [FILE], (*_OPTIONAL, *EXTRA_COLUMNS), folder, must_have_it=True)
    folder.used.add(table)
    if "mask" not in rows.found and _are_files(labels := [row["label"] for row in rows]):  # As MONAI names them.
        rows.use("mask", labels)
        rows.use("label", [""] * len(rows))
    for row in rows:
        if not items_in(row["image"]):
            yield DataIssue(file=table, cause="a row names no image", fix="Fill it in, or remove the row.")
            continue
        try:
            case = _case(row, images, table, folder)
        except UnusableFile as error:
            yield error.issue
            continue
        if (case.image, case.frame) in seen:
            raise DataError(f"{table}: lists {case.image} twice. Keep one row, and join its masks with '{SEPARATOR}'.")
        seen.add((case.image, case.frame))
        yield from _slices(case, folder) if folder.as_slices and case.is_volume else [case]
    is_grouped = all(row["patient"] or row["group"] for row in rows) and any(row["group"] for row in rows)
    files = {file for file, _ in seen}
    yield from about_columns(rows, folder, has_patients=is_grouped or len(folder.headers_of(files)) == len(files))
    cause, fix = "is in a series' folder, and its header cannot be read", "Copy or export it again."
    yield from (DataIssue(file=f, cause=cause, fix=fix) for f in sorted(images.damaged) if (f, None) not in seen)


def _tables(folder: Folder) -> list[Path]:
    named = sorted(file for file in folder.root.glob("*") if file.stem.lower() == "manifest")
    return [file for file in (named or [folder.root]) if file.suffix.lower() in TABLE_SUFFIXES and file.is_file()]


def _are_files(cells: list[str]) -> bool:
    return any(cells) and all(stem_of(Path(cell)) != Path(cell).name for cell in cells if cell)


def _case(row: Row, images: ManifestImages, table: Path, folder: Folder) -> Case:
    if (split := row["split"]) and not (folder.split_named(split) or split.lower() in folder.answers.split_folders):
        raise DataError(f"{table}: '{split}' is not a split. {suggest(split, SPLITS)}")
    channels = images.of(row)
    return Case(
        images=channels,
        is_volume=bool(row["channel_frames"]) or len(channels[0].files) > 1,
        labels=labels_in(label_in(row["label"])),
        label_map=_label_map(row, table, folder),
        regions=_regions(row, table, folder),
        subtype=row["subtype"].lower(),
        stratum=row["stratum"].lower(),
        patient=row["patient"],
        patient_assumed=row["patient_assumed"].lower() in _YES,
        group=row["group"],
        split=folder.split_named(split),
    )


def _label_map(row: Row, table: Path, folder: Folder) -> LabelMapRef | None:
    if not (masks := tuple(folder.locate(table.parent, name) for name in items_in(row["mask"]))):
        return None
    structures = read_structures(row["structures"], table)
    if not all(structure.values for structure in structures) and len(structures) != len(masks):
        raise DataError(
            f"{table}: {row['image']} has {len(masks)} masks for {len(structures)} structures. "
            "Give each structure its values, or a mask of its own."
        )
    is_one_class, by_colour = (row[name].lower() in _YES for name in ("colours_are_one_class", "by_colour"))
    ignore, background = (_mask_value(row[name].lower(), table) for name in ("ignore", "background"))
    return LabelMapRef(masks, structures, ignore, is_one_class, background or 0, by_colour)


def _mask_value(cell: str, table: Path) -> int | None:
    if re.fullmatch(f"{MASK_VALUE}|{NONE}", cell):
        return value_named(cell)
    return int(number(cell, table)) if cell else None


def _regions(row: Row, table: Path, folder: Folder) -> tuple[Region, ...]:
    try:
        regions = REGIONS.validate_json(row["regions"] or "[]")
    except ValidationError:
        raise DataError(f"{table}: the regions of {row['image']} are damaged. Write the manifest again.") from None
    return tuple(
        replace(region, file=region.file and folder.locate(table.parent, str(region.file))) for region in regions
    )


def _slices(volume: Case, folder: Folder) -> Iterator[Case | DataIssue]:
    if volume.frame is not None or len({len(image.files) for image in volume.images}) > 1:
        yield DataIssue(file=volume.image, cause="its channels cannot be cut into slices", fix="Use whole volumes.")
        return
    contours = {file: h for file, h in folder.headers_of(volume.masks).items() if h.modality == "RTSTRUCT"}
    yield from slices_of(volume.with_masks([m for m in volume.masks if m not in contours]) if contours else volume)
    yield from (no_image(file, header) for file, header in contours.items())
