"""Turns what the user names into a list of images or cases, and reads boxes for a model of regions."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

from fedscan.config.preprocessing import Preprocessing
from fedscan.data.case import Case, DataIssue, ImageRef
from fedscan.data.folder import Folder
from fedscan.data.images import stem_of
from fedscan.data.naming import numbered_channel
from fedscan.data.regions import Box
from fedscan.data.tables import TABLE_SUFFIXES, read_table
from fedscan.errors import DataError
from fedscan.layouts import recognise
from fedscan.layouts._channels import Channels, along_fourth_axis, named_channels
from fedscan.layouts._mask_names import is_in_mask_folder, is_volume_mask
from fedscan.layouts._volumes import with_series, with_volume_files

_MOST_CHANNELS = 8  # Beyond the model's own, a longer run of scan_0000, scan_0001… numbers cases.


def inputs_for(preprocessing: Preprocessing, inputs: Sequence[Path]) -> list[Case]:
    files = 1 if preprocessing.colour else preprocessing.channels
    return list_inputs(inputs, channels=files, volumes=preprocessing.takes_volumes)


def list_inputs(inputs: Sequence[Path], *, channels: int, volumes: bool) -> list[Case]:
    """The unlabelled cases in files, folders and manifests, for a model that takes `channels` images a case."""
    if not inputs or (channels == 1 and not volumes):
        return [Case.of(image) for image in list_images(inputs)]
    first = Folder(inputs[0], as_slices=not volumes)
    found = [item for path in inputs for item in _inputs_in(Folder(path, as_slices=not volumes), channels)]
    whole = [item for item in found if isinstance(item, Case)]
    taken = {file for case in whole for image in case.images for file in image.files}
    files = [item for item in dict.fromkeys(found) if isinstance(item, Path) and item not in taken]
    listing = _assembled(files, channels, first)
    if volumes:
        listing = with_series(with_volume_files(listing, first), first)
    cases = [_with_fourth_axis(case, channels, first) for case in (*whole, *listing) if isinstance(case, Case)]
    order = {item.image if isinstance(item, Case) else item: place for place, item in reversed([*enumerate(found)])}
    return sorted(dict.fromkeys(cases), key=lambda case: order.get(case.image, len(found)))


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
    folder = Folder(path, as_slices=True)
    if _is_table(path):
        return [item.image if isinstance(item, Case) else item for item in _in_table(folder)]
    if not path.is_dir():
        return folder.files
    masks = {mask for case in _listing(folder)[1] for mask in case.masks}
    return _refuse_none([image for image in folder.images if image not in masks], path)


def _inputs_in(folder: Folder, channels: int) -> list[Case | Path]:
    """Cases where a manifest or a layout has put the channels together, and otherwise files."""
    if _is_table(folder.root):
        return _in_table(folder)
    if not folder.root.is_dir():
        return [*_with_other_channels(folder.root)] if channels > 1 else [folder.root]
    layout, cases = _listing(folder)
    # In nnU-Net's folders, the labels settle whether scan_0001 is a channel or a case.
    whole = [_bare(case) for case in cases if len(case.images) == channels and (channels > 1 or layout == "nnunet")]
    masks = {mask for case in cases for mask in case.masks}
    if masks:  # Also those of the cases that training leaves out.
        masks |= {file for file in folder.images if is_in_mask_folder(file, folder) or is_volume_mask(file, folder)}
        masks -= {case.image for case in cases}
    scouts = {file for file, header in folder.dicom.items() if header.is_localizer and not folder.as_slices}
    taken = masks | scouts | {file for case in whole for image in case.images for file in image.files}
    return _refuse_none([*whole, *(file for file in folder.images if file not in taken)], folder.root)


def _in_table(folder: Folder) -> list[Case | Path]:
    """A row that could not be trained on is still answered, or named as a failure."""
    return [
        _bare(item) if isinstance(item, Case) else item.file
        for item in recognise(folder.root, slices=folder.as_slices)[1]
        if isinstance(item, Case) or (item.left_out and item.file != folder.root)
    ]


def _listing(folder: Folder) -> tuple[str, list[Case]]:
    with suppress(DataError):  # Most folders to predict on are no labelled dataset.
        layout, listing = recognise(folder.root, slices=folder.as_slices)
        return layout, [item for item in listing if isinstance(item, Case)]
    return "", []


def _with_other_channels(file: Path) -> list[Path]:
    case, channel = numbered_channel(file) or ("", None)
    if channel != 0:
        return [file]
    return list(takewhile(Path.exists, (_channel_file(file, case, number) for number in count())))


def _channel_file(sibling: Path, case: str, channel: int) -> Path:
    return sibling.with_name(f"{case}_{channel:04}{sibling.name.removeprefix(stem_of(sibling))}")


def _assembled(files: list[Path], channels: int, folder: Folder) -> list[Case | DataIssue]:
    """A case for each file, or for each set of files that are named as one case's channels."""
    dicom = folder.headers_of(files)
    numbered: dict[tuple[Path, str], dict[int, Path]] = defaultdict(dict)
    for file in files:
        if file not in dicom and (found := numbered_channel(file)):
            numbered[_channel_file(file, found[0], 0), found[0]][found[1]] = file
    joined: list[Channels] = []
    for (first, case), own in numbered.items():
        if max(own) < channels or (0 in own and max(own) < _MOST_CHANNELS):
            # A channel that is not there keeps its place, so that reading names it. One picture may hold them all.
            size = max(max(own) + 1, channels if len(own) > 1 or folder.is_volume_format(first) else 1)
            joined.append(tuple(ImageRef((_channel_file(first, case, number),)) for number in range(size)))
    taken = {image.files[0] for images in joined for image in images}
    rest = [file for file in files if file not in taken]
    if channels > 1:
        joined += named_channels([file for file in rest if file not in dicom], lambda _, __, size: size == channels)
        rest = [file for file in rest if file in dicom]
    return [*(Case(images=images) for images in joined), *map(Case.of, rest)]


def _with_fourth_axis(case: Case, channels: int, folder: Folder) -> Case:
    if case.is_volume and len(case.images) == 1 < channels and folder.is_volume_format(case.image):
        return replace(case, images=along_fourth_axis(case.image, [""] * channels))
    return case


def _bare(case: Case) -> Case:
    return Case(images=case.images, is_volume=case.is_volume)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def _refuse_none[Item](found: list[Item], path: Path) -> list[Item]:
    if not found:
        raise DataError(f"{path}: holds no images. Check the path.")
    return found
