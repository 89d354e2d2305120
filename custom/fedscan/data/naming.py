"""An output name for each image that no other has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path


def unique_stems(images: Iterable[Path], endings: Sequence[str] = ("",)) -> dict[Path, str]:
    """An image keeps its stem unless that, with one of the endings, is taken in any letter case."""
    stems: dict[Path, str] = {}
    taken: set[str] = set()
    copies: Counter[str] = Counter()
    for image in images:
        stem = image.stem
        while not taken.isdisjoint(names := {f"{stem}{ending}".casefold() for ending in endings}):
            copies[image.stem] += 1
            stem = f"{image.stem}-{copies[image.stem] + 1}"
        taken |= names
        stems[image] = stem
    return stems
