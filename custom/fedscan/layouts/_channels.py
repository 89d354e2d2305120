"""The channels of one case: files named as `CASE_t1` and `CASE_flair` are, or the fourth axis of one file."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from fedscan.data.case import ImageRef
from fedscan.data.naming import CHANNEL_WORD, named_channel

Channels = tuple[ImageRef, ...]


def named_channels(
    files: Iterable[Path], is_case: Callable[[Path, str, int], bool] = lambda *_: False
) -> list[Channels]:
    """Every file, alone or with its case's other channels in the order of their names.

    Endings that name no sequence or modality count only if `is_case(folder, name, number of files)` vouches for them.
    """
    by_case = defaultdict(list)
    for file in files:
        name, channel = named_channel(file)
        by_case[file.parent, name].append(ImageRef((file,), name=channel))
    found: list[Channels] = []
    for (parent, name), images in by_case.items():
        is_vouched_for = bool(name) and is_case(parent, name, len(images))
        channels = [
            image
            for image in images
            if CHANNEL_WORD.fullmatch(image.name) or (is_vouched_for and image.name[0].isalpha())
        ]
        if len({image.name for image in channels}) == len(channels) > 1:
            found.append(tuple(sorted(channels, key=lambda image: image.name)))
            images = [image for image in images if image not in channels]
        found += [(ImageRef(image.files),) for image in images]
    return sorted(found)


def along_fourth_axis(file: Path, names: Iterable[str]) -> Channels:
    return tuple(ImageRef((file,), frame, name) for frame, name in enumerate(names))
