"""Writes a mask and an overlay for each image."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedscan.algorithms.gmm import gmm_saliency
from fedscan.data.case import Finding
from fedscan.data.drawing import overlay, png, saliency_picture
from fedscan.data.images import Pixels, UnusableFile, read_image
from fedscan.data.regions import Box
from fedscan.tasks.segmentation.module import Outline, Segmenter

ENDINGS = ("_mask.png", "_overlay.png", "_saliency.png")
_BATCH = 8


@dataclass(frozen=True, slots=True)
class Marked:
    image: Path
    mask: Path
    lesion_pixels: int


@dataclass(frozen=True, slots=True)
class _Input:
    path: Path
    pixels: Pixels
    regions: list[Box]


def write_masks(
    task: Segmenter, stems: Mapping[Path, str], out: Path, *, boxes: Mapping[Path, list[Box]] | None, gmm: bool
) -> Iterator[Marked | Finding]:
    paths = list(stems)
    with ThreadPoolExecutor() as pool:  # Decoding and encoding release the interpreter's lock.
        for start in range(0, len(paths), _BATCH):
            read = list(pool.map(lambda path: _read(path, task, boxes), paths[start : start + _BATCH]))
            yield from (item for item in read if isinstance(item, Finding))
            if inputs := [item for item in read if isinstance(item, _Input)]:
                outlines = iter(task.outline([item.pixels[box.slices] for item in inputs for box in item.regions]))
                shares = [[next(outlines) for _ in item.regions] for item in inputs]
                yield from pool.map(lambda item, own: _write(item, own, out / stems[item.path], gmm), inputs, shares)


def _read(path: Path, task: Segmenter, boxes: Mapping[Path, list[Box]] | None) -> _Input | Finding:
    try:
        pixels = read_image(path)
    except UnusableFile as error:
        return error.finding
    rows, columns = pixels.shape
    given = [Box(0, 0, columns, rows)] if boxes is None else boxes.get(path, [])
    if not given or any(box.x0 >= columns or box.y0 >= rows or min(box.x1, box.y1) <= 0 for box in given):
        return Finding(file=path, cause="has no box, or one outside it", fix="Give one.", detail=f"{columns}×{rows}")
    return _Input(path, pixels, [task.region(box, pixels.shape) for box in given])


def _write(item: _Input, outlines: Sequence[Outline], stem: Path, gmm: bool) -> Marked:
    mask, saliency = np.zeros(item.pixels.shape, bool), np.zeros(item.pixels.shape, np.uint8)
    for box, outline in zip(item.regions, outlines, strict=True):
        mask[box.slices] |= outline.mask(gmm=gmm)
        if gmm and outline.has_lesion:
            saliency[box.slices] = np.maximum(saliency[box.slices], gmm_saliency(outline.probability))
    pictures = [mask * np.uint8(255), overlay(item.pixels, mask), *([saliency_picture(saliency)] if gmm else [])]
    for ending, picture in zip(ENDINGS, pictures, strict=False):
        Path(f"{stem}{ending}").write_bytes(png(picture))
    return Marked(item.path, Path(f"{stem}{ENDINGS[0]}"), int(np.count_nonzero(mask)))
