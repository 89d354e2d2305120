"""Pascal VOC: an XML file for each image. Its own name counts before its `filename`, which is often stale."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from fedscan.data.case import Case, DataIssue, Region, UnusableFile
from fedscan.data.folder import Folder, mask_without_image
from fedscan.data.tables import number
from fedscan.errors import DataError
from fedscan.layouts._boxes import (
    ImagesByStem,
    box,
    marked_case,
    not_to_be_scored,
    refuse_fractions,
    refuse_other_size,
    without_annotation,
)
from fedscan.layouts._image_sets import ImageSets
from fedscan.layouts._xml import files_with_root, read_xml

PRECEDENCE = 1


def recognises(folder: Folder) -> bool:
    return any(files_with_root(folder, "annotation"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    images, listed = ImagesByStem(folder.images), set[Path]()
    sets = ImageSets(folder, "main")
    for file in files_with_root(folder, "annotation"):
        folder.used.add(file)
        try:
            root = read_xml(file)
            image = images.nearest(file.name, file) or images.nearest(root.findtext("filename") or "", file)
            if not image or image in listed:
                yield mask_without_image(file)
                continue
            listed.add(image)
            refuse_other_size(
                image, *(number(root.findtext(f"size/{side}") or 0, file) for side in ("width", "height"))
            )
            if any((item.findtext("difficult") or "").strip() == "1" for item in root.findall("object")):
                raise not_to_be_scored(image, "difficult")
            yield marked_case(
                image, (_box(item, file) for item in root.findall("object")), folder, sets.split_of(file.stem)
            )
        except UnusableFile as error:
            yield error.issue
        except DataError as error:
            yield DataIssue(file=file, cause="annotation cannot be read", fix="Export it again.", detail=str(error))
    yield from without_annotation(folder, listed, "XML")


def _box(item: Element, file: Path) -> Region:
    x0, y0, x1, y1 = (number(item.findtext(f"bndbox/{corner}"), file) for corner in ("xmin", "ymin", "xmax", "ymax"))
    refuse_fractions((x0, y0, x1, y1), file)
    return box(max(0, x0 - 1), max(0, y0 - 1), x1, y1, item.findtext("name") or "lesion", file)  # They count from 1.
