"""Turns what the user names into a list of images, and reads boxes for a model of regions."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedscan.data.case import Case
from fedscan.data.folder import Folder
from fedscan.data.regions import Box
from fedscan.data.tables import TABLE_SUFFIXES, read_table
from fedscan.errors import DataError
from fedscan.layouts import recognise


def list_images(inputs: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(image for path in inputs for image in _images_in(path)))


def parse_box(corners: Sequence[str], source: object) -> Box:
    with suppress(ValueError, TypeError, OverflowError):
        box = Box(*(round(float(corner)) for corner in corners))
        if box.x0 < box.x1 and box.y0 < box.y1:
            return box
    raise DataError(f"{source}: '{','.join(corners)}' is not a box. Give x0,y0,x1,y1 in pixels, the top left first.")


def read_boxes(table: Path, images: Sequence[Path]) -> dict[Path, list[Box]]:
    """A row names its image by a path relative to the table, or by a file name that only one input has."""
    folder, wanted = Folder(table), set(images)
    by_name = defaultdict(list)
    for image in images:
        by_name[image.name.casefold()].append(image)
    boxes = defaultdict(list)
    for row in read_table(table, ("image", *Box._fields)):
        located = folder.locate(folder.root.parent, row["image"])
        matches = [located] if located in wanted else by_name[row["image"].casefold()]
        if len(matches) > 1:
            raise DataError(f"{table}: '{row['image']}' is the name of several inputs. Give its path.")
        for image in matches:
            boxes[image].append(parse_box([row[corner] for corner in Box._fields], table))
    return boxes


def _images_in(path: Path) -> list[Path]:
    folder = Folder(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return [item.image for item in recognise(path)[1] if isinstance(item, Case)]
    if not path.is_dir():
        return folder.files
    masks: set[Path] = set()
    with suppress(DataError):  # Most folders to predict on are no labelled dataset.
        masks = {mask for item in recognise(path)[1] if isinstance(item, Case) for mask in item.masks}
    if images := [image for image in folder.images if image not in masks]:
        return images
    raise DataError(f"{path}: holds no images. Check the path.")
