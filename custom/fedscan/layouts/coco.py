"""COCO: JSON files that list images, categories and annotations. An image with no annotation is normal."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedscan.data.case import Case, DataIssue, Region, UnusableFile
from fedscan.data.folder import Folder, unlisted
from fedscan.data.images import read_shape
from fedscan.data.labels import plain_id
from fedscan.data.regions import from_run_lengths, outline_of
from fedscan.data.split_names import split_within
from fedscan.errors import DataError
from fedscan.files import refuse_larger
from fedscan.layouts._boxes import ImagesByStem, box, marked_case, not_to_be_scored, refuse_fractions, refuse_other_size

PRECEDENCE = 1
_LIMIT_MB = 500
_MOST_OVERHANGING = 0.1
_PATIENT_KEYS = ("patient_id", "patient", "PatientID", "subject_id")


def recognises(folder: Folder) -> bool:
    return bool(_annotation_files(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    images, listed, files = ImagesByStem(folder.images), set[Path](), _annotation_files(folder)
    folder.used.update(files)
    for file in files:
        try:
            yield from _cases_in(file, folder, images, listed)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise DataError(f"{file}: is not valid COCO ({type(error).__name__}: {error}). Export it again.") from None
    yield from unlisted(folder.images, listed, files[0])


def _annotation_files(folder: Folder) -> list[Path]:
    files = folder.named(r"[^/]+\.json")
    for file in files:
        refuse_larger(file, limit_mb=_LIMIT_MB)
    return [file for file in files if b'"annotations"' in (content := file.read_bytes()) and b'"categories"' in content]


def _cases_in(file: Path, folder: Folder, images: ImagesByStem, listed: set[Path]) -> Iterator[Case | DataIssue]:
    content = json.loads(file.read_bytes())
    names = {_id(category["id"]): str(category["name"]).strip().lower() for category in content["categories"]}
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        annotations[_id(annotation["image_id"])].append(annotation)
    # CVAT, which adds attributes, calls every painted mask a crowd.
    has_crowds = not all(item.get("iscrowd") or "attributes" in item for item in content["annotations"])
    split = split_within(file.stem)
    overhangs: list[bool] = []
    for entry in content["images"]:
        own = annotations.pop(_id(entry["id"]), [])
        try:
            image = images.listed(entry["file_name"], file, listed)
            refuse_other_size(image, entry.get("width"), entry.get("height"))
            if has_crowds and any(item.get("iscrowd") for item in own):
                raise not_to_be_scored(image, "iscrowd")
            regions = [_region(item, names[_id(item["category_id"])], image) for item in own]
            overhangs += [_overhangs(region, image) for region in regions if region.shape == "box"]
            patient = next((str(entry[key]) for key in _PATIENT_KEYS if entry.get(key) not in (None, "")), "")
            yield replace(marked_case(image, regions, folder, split), patient=patient)
        except UnusableFile as error:
            yield error.issue
    if sum(overhangs) > _MOST_OVERHANGING * len(overhangs):
        raise DataError(f"{file}: many boxes reach far outside their images. Write each as x, y, width and height.")
    if annotations:  # Their images would pass for normal.
        raise DataError(
            f"{file}: has annotations for the image_id {min(annotations)}, which it does not list. Export it again."
        )


def _overhangs(region: Region, image: Path) -> bool:
    """As it does where a second corner stands for the size."""
    rows, columns = read_shape(image)
    return rows > 1 and max(region.parts[0][2] / columns, region.parts[0][3] / rows) > 1.1


def _id(value: object) -> str:
    return plain_id(str(value))


def _region(annotation: dict[str, Any], name: str, image: Path) -> Region:
    drawn = annotation.get("segmentation")
    if isinstance(drawn, dict):
        rows, columns = drawn["size"]
        refuse_other_size(image, columns, rows)
        lengths = _decompressed(drawn["counts"]) if isinstance(drawn["counts"], str) else drawn["counts"]
        return outline_of(from_run_lengths(lengths, (columns, rows)).T, name)
    if polygons := [tuple(map(float, part)) for part in drawn or () if len(part) >= 6 and len(part) % 2 == 0]:
        refuse_fractions(map(max, polygons), image)
        return Region("polygons", tuple(polygons), name)
    x, y, width, height = map(float, annotation["bbox"])
    refuse_fractions((x, y, width, height), image)
    return box(x, y, x + width, y + height, name, image)


def _decompressed(text: str) -> list[int]:
    """Each length is in groups of five bits, less the last but one. pycocotools' decoder trusts its input."""
    lengths: list[int] = []
    for groups in re.findall(r"[P-o]{0,12}[0-O]", text):
        length = sum((ord(letter) - 48 & 31) << 5 * place for place, letter in enumerate(groups))
        length -= (ord(groups[-1]) - 48 & 16) << 5 * len(groups) - 4
        lengths.append(length + (lengths[-2] if len(lengths) > 2 else 0))
    return lengths
