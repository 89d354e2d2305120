"""`NAME_mask.png` or `mask_NAME.png` beside `NAME.png`, in one folder or in a folder for each patient."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedscan.data.case import Case, DataIssue, LabelMapRef, Structure
from fedscan.data.folder import Folder, lesion_label
from fedscan.data.tables import MissingColumns, label_in, number, read_table
from fedscan.layouts._siblings import masks_beside_images, name_of, paired

PRECEDENCE = 3


def recognises(folder: Folder) -> bool:
    return bool(masks := masks_beside_images(folder)) and any(name_of(file) in masks for file in folder.images)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    structures = _roboflow_classes(folder)

    def case(image: Path, masks: tuple[Path, ...]) -> Case:
        plain = Case.of(image, label=lesion_label(folder.folders_of(image)), split=folder.split_of(image))
        return replace(plain, label_map=LabelMapRef(masks, structures) if masks else None)

    return paired(folder, case)


def _roboflow_classes(folder: Folder) -> tuple[Structure, ...]:
    """Its export names the masks' values in each split's `_classes.csv`."""
    names: dict[int, str] = {}
    for table in folder.named(r"_classes\.csv"):
        with suppress(MissingColumns):
            names |= {
                int(number(row["value"], table)): row["class"]
                for row in read_table(table, ("value=pixel value", "class"))
            }
            folder.used.add(table)
    return tuple(Structure(label_in(name), (value,), value) for value, name in sorted(names.items()) if value)
