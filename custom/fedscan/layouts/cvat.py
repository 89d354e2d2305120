"""CVAT's own export: one `annotations.xml` with every image's shapes. An image with none is normal."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from fedscan.data.case import Case, DataIssue, Region, UnusableFile
from fedscan.data.folder import Folder, unlisted
from fedscan.data.regions import from_run_lengths, outline_of
from fedscan.data.split_names import split_named
from fedscan.errors import DataError
from fedscan.layouts._boxes import ImagesByStem, box, marked_case, refuse_other_size
from fedscan.layouts._xml import files_with_root, read_xml

PRECEDENCE = 1
_AROUND = np.exp(2j * np.pi * np.arange(64) / 64)


def recognises(folder: Folder) -> bool:
    return any(files_with_root(folder, "annotations"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    images, listed, files = ImagesByStem(folder.images), set[Path](), list(files_with_root(folder, "annotations"))
    folder.used.update(files)
    for file in files:
        root = read_xml(file)
        if root.find("track") is not None:
            raise DataError(f"{file}: holds a video's tracks. Export it as 'CVAT for images'.")
        for entry in root.findall("image"):
            try:
                image = images.listed(entry.attrib["name"], file, listed)
                refuse_other_size(image, *(float(entry.get(side, 0)) for side in ("width", "height")))
                regions = [_region(shape, image) for shape in entry if shape.tag != "tag"]
                case = marked_case(image, regions, folder, split_named(entry.get("subset", "")))
                tags = "|".join(tag.attrib["label"].lower() for tag in entry.findall("tag"))
                yield case.with_label(tags) if tags else case
            except UnusableFile as error:
                yield error.issue
            except (KeyError, ValueError) as error:
                raise DataError(f"{file}: is not as CVAT writes it ({error!r}). Export it again.") from None
    yield from unlisted(folder.images, listed, files[0])


def _region(shape: Element, image: Path) -> Region:
    def numbers(*names: str) -> list[float]:
        return [float(number) for name in names for number in shape.attrib[name].replace(";", ",").split(",")]

    def turned(centre: complex, offsets: np.ndarray) -> Region:
        points = centre + offsets * np.exp(1j * np.radians(rotation))
        return Region("polygons", (tuple(points.view(float).tolist()),), label)

    label, rotation = shape.attrib["label"].strip().lower(), float(shape.get("rotation", 0))
    match shape.tag:
        case "polygon":
            return Region("polygons", (tuple(numbers("points")),), label)
        case "box":
            x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
            corners, centre = np.array([x0, y0, x1, y0, x1, y1, x0, y1]).view(complex), complex(x0 + x1, y0 + y1) / 2
            return turned(centre, corners - centre) if rotation else box(x0, y0, x1, y1, label, image)
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return turned(complex(x, y), across * _AROUND.real + 1j * down * _AROUND.imag)
        case "mask":
            left, top, width, height = map(int, numbers("left", "top", "width", "height"))
            return outline_of(from_run_lengths(numbers("rle"), (height, width)), label, offset=(left, top))
    raise UnusableFile(image, "has a shape that encloses nothing", "Draw a polygon, or remove it.", shape.tag)
