"""LabelMe: a JSON file of shapes beside each image."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fedscan.data.case import Case, DataIssue, Region, UnusableFile
from fedscan.data.folder import Folder, mask_without_image
from fedscan.data.regions import outline_of
from fedscan.files import read_text
from fedscan.layouts._boxes import ImagesByStem, box, marked_case, refuse_other_size, without_annotation

PRECEDENCE = 1


def recognises(folder: Folder) -> bool:
    return any(_annotation_files(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    images, listed = ImagesByStem(folder.images), set[Path]()
    for file in _annotation_files(folder):
        folder.used.add(file)
        try:
            content = json.loads(read_text(file, limit_mb=200))  # It may hold a copy of its image.
            image = images.nearest(file.name, file) or images.nearest(content.get("imagePath") or "", file)
            if not image or image in listed:
                yield mask_without_image(file)
                continue
            listed.add(image)
            refuse_other_size(image, content.get("imageWidth"), content.get("imageHeight"))
            yield marked_case(image, _regions(content["shapes"], file), folder)
        except UnusableFile as error:
            yield error.issue
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError, cv2.error) as error:
            yield DataIssue(
                file=file, cause="annotation cannot be read", fix="Export it again.", detail=repr(error)[:160]
            )
    yield from without_annotation(folder, listed, "JSON")


def _annotation_files(folder: Folder) -> Iterator[Path]:
    for path in folder.named(r"[^/]+\.json"):
        with path.open("rb") as file:
            if b'"shapes"' in file.read(4096):
                yield path


def _regions(shapes: list[dict[str, Any]], file: Path) -> Iterator[Region]:
    """Polygons that share a `group_id` are parts of one object."""
    objects = defaultdict(list)
    for number, shape in enumerate(shapes):
        label, kind = shape["label"].strip().lower(), shape.get("shape_type") or "polygon"
        points = np.array(shape["points"], float).reshape(-1, 2)
        if kind == "polygon":
            group = shape.get("group_id")
            objects[label, number if group is None else (group,)].append(tuple(points.ravel().tolist()))
        elif kind == "rectangle":
            (x0, y0), (x1, y1) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
            yield box(x0, y0, x1, y1, label, file)
        elif kind == "circle":
            yield Region("circle", ((*(points[0] - 0.5).tolist(), math.dist(*points)),), label)
        elif kind == "mask":
            mask = cv2.imdecode(np.frombuffer(base64.b64decode(shape["mask"]), np.uint8), cv2.IMREAD_GRAYSCALE)
            yield outline_of(np.asarray(mask) > 0, label, offset=tuple(points[0].astype(int).tolist()))
        else:
            raise UnusableFile(file, "has a shape that encloses nothing", "Draw a polygon, or remove it.", kind)
    yield from (Region("polygons", tuple(parts), label) for (label, _), parts in objects.items())
