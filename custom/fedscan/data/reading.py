"""Reads a case as a model takes it, or says why the two do not fit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from fedscan.config.preprocessing import Preprocessing
from fedscan.data.case import Case, UnusableFile
from fedscan.data.images import read_channels, read_image, within_scan
from fedscan.data.regions import Pixels
from fedscan.data.volumes import Volume, read_volume

_MOST_IMAGES, _MOST_PIXELS = 16, 8_000_000


def read_picture_for(case: Case, preprocessing: Preprocessing) -> Pixels:
    """Rows, columns and then any channels."""
    case, files = replace(case, window=preprocessing.window), 1 if preprocessing.colour else preprocessing.channels
    if files > 1 or preprocessing.channel_names:  # Trained on lone files, it takes a case's first.
        _refuse_other_channels(case, len(case.images), files, preprocessing)
    values = read_channels(case) if files > 1 else read_image(case, colour=preprocessing.colour)
    return within_scan(values, case.image) if preprocessing.only_scan_area else values


def read_volume_for(case: Case, preprocessing: Preprocessing) -> Volume:
    if not case.is_volume:
        raise UnusableFile(case.image, "is a 2D image, and the model takes volumes", "Name a whole volume or series.")
    volume = read_volume(case.images)
    _refuse_other_channels(case, len(volume.channels), preprocessing.channels, preprocessing)
    return volume


def in_batches[Item](items: Iterable[Item], pixels_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Batches of full-size images, smaller when the images are large."""
    batch: list[Item] = []
    for item in items:
        batch.append(item)
        if len(batch) == _MOST_IMAGES or sum(map(pixels_of, batch)) > _MOST_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def _refuse_other_channels(case: Case, found: int, wanted: int, preprocessing: Preprocessing) -> None:
    names, wanted_names = tuple(filter(None, (image.name for image in case.images))), preprocessing.channel_names
    if found != wanted or (wanted > 1 and names and wanted_names and names != wanted_names):
        detail = f"it has {', '.join(names) or found}, and the model takes {', '.join(wanted_names) or wanted}"
        fix = "Give each channel a file, in the model's order: CASE_0000, CASE_0001 and so on."
        raise UnusableFile(case.image, "does not have the model's channels", fix, detail)
