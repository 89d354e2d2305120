"""Writes images as they are read, so that a person can see that they are read rightly."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import Case, ImageRef
from fedscan.data.decoding import IndexedCase
from fedscan.data.drawing import png
from fedscan.data.images import read_picture, to_8_bits, within_scan
from fedscan.data.label_maps import BINARY_VALUES, LabelMap, distinct_numbers, read_volume_labels
from fedscan.data.masks import read_labels
from fedscan.data.naming import case_stems, existing_outputs, frame_stem
from fedscan.data.parallel import map_in_parallel
from fedscan.data.volumes import read_volume, write_nifti
from fedscan.data.volumes.planes import three_planes
from fedscan.files import private_folder, refuse_existing


def write_previews(items: Sequence[IndexedCase], folder: Path) -> None:
    wholes = [_whole(item.case) for item in items]
    stems = case_stems(dict.fromkeys(wholes))
    refuse_existing([*existing_outputs(folder, stems.values()), *(folder / f"{stem}.png" for stem in stems.values())])
    if not folder.exists():
        private_folder(folder)
    found = {name: number for item in items for name, (number, _) in item.structures.items()}
    numbers = dict(zip(found, distinct_numbers(list(found.values())), strict=True))
    is_binary = len(found) <= 1 or found.keys() <= BINARY_VALUES

    def write(index: int) -> None:
        case = items[index].case
        if case.is_volume:
            _write_volume(case, folder / stems[wholes[index]], numbers)
        else:
            stem = folder / frame_stem(stems[wholes[index]], case.frame)
            _write_picture(case, stem, dict.fromkeys(numbers, 255) if is_binary else numbers)

    has_volumes = any(item.case.is_volume for item in items)
    list(map_in_parallel(write, range(len(items)), crashed=lambda index: None, are_large=has_volumes))


def _whole(case: Case) -> Case:
    """What all the frames of one file have in common."""
    images = case.images if case.is_volume else tuple(ImageRef(image.files) for image in case.images)
    return replace(Case(images=images), is_volume=case.is_volume)


def _write_picture(case: Case, stem: Path, numbers: dict[str, int]) -> None:
    picture = read_picture(case, colour=True)
    shown = to_8_bits(within_scan(picture.values, case.image), picture.window)
    Path(f"{stem}.png").write_bytes(png(shown[..., ::-1] if shown.ndim == 3 else shown))
    if case.is_marked:
        Path(f"{stem}_mask.png").write_bytes(png(_painted(read_labels(case, shown.shape[:2]), numbers)))


def _write_volume(case: Case, stem: Path, numbers: dict[str, int]) -> None:
    volume = read_volume(case.images)
    labels = _painted(read_volume_labels(case, volume), numbers) if case.is_marked else None
    planes = [three_planes(channel, volume.grid, labels, window=case.window) for channel in volume.channels]
    Path(f"{stem}.png").write_bytes(png(np.vstack(planes)))
    if labels is not None:
        write_nifti(Path(f"{stem}_mask.nii.gz"), labels, volume.grid)


def _painted(labels: LabelMap, numbers: dict[str, int]) -> NDArray[Any]:
    """Where structures overlap, the smallest shows."""
    sizes = labels.sizes
    values = np.zeros(
        max(labels.members, default=0) + 1, np.uint8 if max(numbers.values(), default=0) < 256 else np.uint16
    )
    for code, names in labels.members.items():
        if known := names & sizes.keys():
            values[code] = numbers[min(sorted(known), key=sizes.__getitem__)]
    return values[labels.codes]
