"""Writes a mask and an overlay for each image."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedscan.algorithms.gmm import gmm_saliency
from fedscan.data.case import Case, Finding, UnusableFile
from fedscan.data.drawing import overlay, png, saliency_picture
from fedscan.data.examine import about
from fedscan.data.images import open_image, read_image
from fedscan.data.naming import frame_stem
from fedscan.data.regions import Box, Pixels
from fedscan.tasks.base import in_batches
from fedscan.tasks.segmentation.module import Outline, Segmenter

_ENDINGS = ("_mask.png", "_overlay.png", "_saliency.png")

Boxes = Mapping[Path, list[Box]] | None


@dataclass(frozen=True, slots=True)
class Marked:
    case: Case
    mask: Path
    lesion_pixels: int


@dataclass(frozen=True, slots=True)
class _Input:
    case: Case
    pixels: Pixels
    regions: list[Box]


def write_masks(
    task: Segmenter, stems: Mapping[Path, str], out: Path, *, boxes: Boxes, gmm: bool
) -> Iterator[Marked | Finding]:
    def write(item: _Input, outlines: Sequence[Outline]) -> Marked:
        return _write(item, outlines, out / frame_stem(stems[item.case.image], item.case.frame), gmm)

    read = (item for path in stems for item in _read(path, task, boxes))
    with ThreadPoolExecutor(4) as pool:  # Encoding releases the interpreter's lock.
        for batch in in_batches(read, lambda item: item.pixels.size if isinstance(item, _Input) else 0):
            yield from (item for item in batch if isinstance(item, Finding))
            if inputs := [item for item in batch if isinstance(item, _Input)]:
                outlines = iter(task.outline([item.pixels[box.slices] for item in inputs for box in item.regions]))
                yield from pool.map(write, inputs, [[next(outlines) for _ in item.regions] for item in inputs])


def _read(path: Path, task: Segmenter, boxes: Boxes) -> Iterator[_Input | Finding]:
    try:
        frames = open_image(path).frames
    except UnusableFile:
        frames = 1  # Reading it says why.
    for frame in range(frames):
        case = Case(image=path, frame=frame if frames > 1 else None, window=task.study.window)
        try:
            pixels = read_image(case)
            rows, columns = pixels.shape
            given = [Box(0, 0, columns, rows)] if boxes is None else boxes.get(path, [])
            if not given or any(box.x0 >= columns or box.y0 >= rows or min(box.x1, box.y1) <= 0 for box in given):
                raise UnusableFile(path, "has no box, or one outside it", "Give one.", f"{columns}×{rows}")
            yield _Input(case, pixels, [task.region(box, pixels.shape) for box in given])
        except UnusableFile as error:
            yield about(case, error.finding)


def _write(item: _Input, outlines: Sequence[Outline], stem: Path, gmm: bool) -> Marked:
    mask, saliency = np.zeros(item.pixels.shape, bool), np.zeros(item.pixels.shape, np.uint8)
    for box, outline in zip(item.regions, outlines, strict=True):
        mask[box.slices] |= outline.mask(gmm=gmm)
        if gmm and outline.has_lesion:
            saliency[box.slices] = np.maximum(saliency[box.slices], gmm_saliency(outline.probability))
    pictures = [mask * np.uint8(255), overlay(item.pixels, mask), *([saliency_picture(saliency)] if gmm else [])]
    for ending, picture in zip(_ENDINGS, pictures, strict=False):
        Path(f"{stem}{ending}").write_bytes(png(picture))
    return Marked(item.case, Path(f"{stem}{_ENDINGS[0]}"), int(np.count_nonzero(mask)))
