"""An output name for each image that no other has."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from fedscan.data.images import stem_of

_ENDING = re.compile(r"_(frame\d{4,}|mask|overlay|saliency|gradcam|boxes|seg|sr)$")  # What an output adds to its stem.


def output_stems(images: Iterable[Path]) -> dict[Path, str]:
    """An image keeps its stem unless that is taken in any letter case, or is the name of another's output."""
    plain = {image: stem_of(image) for image in images}
    everyone = {stem.casefold() for stem in plain.values()}
    stems, taken, copies = {}, set(), Counter[str]()
    for image, stem in plain.items():
        while (
            stem.casefold() in taken
            or _is_output_of(stem, everyone)
            or (stem != plain[image] and stem.casefold() in everyone)
        ):
            copies[plain[image]] += 1
            stem = f"{plain[image]}-{copies[plain[image]] + 1}"
        taken.add(stem.casefold())
        stems[image] = stem
    return stems


def frame_stem(stem: str, frame: int | None) -> str:
    return stem if frame is None else f"{stem}_frame{frame:04}"


def existing_outputs(folder: Path, stems: Iterable[str]) -> list[Path]:
    wanted = {stem.casefold() for stem in stems}
    return [file for file in folder.glob("*") if _is_output_of(file.stem, wanted)]


def _is_output_of(name: str, stems: set[str]) -> bool:
    name = name.casefold()
    while name != (name := _ENDING.sub("", name)):
        if name in stems:
            return True
    return False
