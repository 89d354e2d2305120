"""COCO: JSON files that list images, categories and annotations. An image with no annotation is normal."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedscan.data.case import Case, DataIssue, Region, UnusableFile
from fedscan.data.folder import Folder, split_named, unlisted
from fedscan.errors import DataError
from fedscan.files import refuse_larger
from fedscan.layouts._boxes import ImagesByStem, box, marked_case, refuse_other_size

PRECEDENCE = 1
_LIMIT_MB = 500


def recognises(folder: Folder) -> bool:
    return bool(_annotation_files(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    images, listed, files = ImagesByStem(folder.images), set[Path](), _annotation_files(folder)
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
    names = {str(category["id"]): category["name"] for category in content["categories"]}
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        annotations[str(annotation["image_id"])].append(annotation)
    split = next(filter(None, map(split_named, re.split(r"[._-]", file.stem))), None)
    for entry in content["images"]:
        try:
            if not (image := images.nearest(entry["file_name"], file)):
                raise UnusableFile(
                    file.parent / entry["file_name"], "file is missing", f"Restore it, or take it out of {file.name}."
                )
            if image in listed:
                raise DataError(f"{file}: lists {image}, which is already listed. Keep one entry for it.")
            listed.add(image)
            refuse_other_size(image, entry.get("width"), entry.get("height"))
            regions = [
                r for a in annotations[str(entry["id"])] for r in _regions(a, names[str(a["category_id"])], image)
            ]
            yield marked_case(image, regions, folder, split)
        except UnusableFile as error:
            yield error.issue


def _regions(annotation: dict[str, Any], name: str, image: Path) -> list[Region]:
    polygons = annotation.get("segmentation")
    if isinstance(polygons, list) and (polygons := [p for p in polygons if len(p) >= 6 and len(p) % 2 == 0]):
        return [Region("outline", (tuple(map(float, polygon)),), name.strip().lower()) for polygon in polygons]
    x, y, width, height = map(float, annotation["bbox"])
    return [box(x, y, x + width, y + height, name, image)]
