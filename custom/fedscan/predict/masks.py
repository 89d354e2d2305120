"""A mask and an overlay for each image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedscan.data.case import Case, DataIssue
from fedscan.data.drawing import overlay, png, saliency_picture
from fedscan.data.tables import write_table
from fedscan.predict.pipeline import Input, predict_each
from fedscan.tasks.segmentation.gmm import gmm_saliency
from fedscan.tasks.segmentation.module import SegmentationOutput, Segmenter

_ENDINGS = ("_mask.png", "_overlay.png", "_saliency.png")


@dataclass(frozen=True, slots=True)
class Marked:
    case: Case
    mask: Path
    lesion_pixels: int


def write_masks(
    task: Segmenter, inputs: Iterator[Input | DataIssue], out: Path, *, gmm: bool
) -> Iterator[Marked | DataIssue]:
    return predict_each(inputs, task.outline, lambda item, outlines: _write(item, outlines, out / item.stem, gmm))


def write_index(path: Path, marked: Sequence[Marked]) -> str:
    """Gives a sentence about them."""
    rows = [(str(item.case.image), item.case.frame, item.mask.name, item.lesion_pixels) for item in marked]
    write_table(path, ("image", "frame", "mask", "lesion_pixels"), rows)
    return f"Images with something marked: {sum(item.lesion_pixels > 0 for item in marked)}."


def _write(item: Input, outlines: Sequence[SegmentationOutput], stem: Path, gmm: bool) -> Marked:
    mask, saliency = np.zeros(item.pixels.shape, bool), np.zeros(item.pixels.shape, np.uint8)
    for box, outline in zip(item.regions, outlines, strict=True):
        mask[box.slices] |= outline.mask(gmm=gmm)
        if gmm and outline.has_lesion:
            saliency[box.slices] = np.maximum(saliency[box.slices], gmm_saliency(outline.probability))
    pictures = [mask * np.uint8(255), overlay(item.pixels, mask), *([saliency_picture(saliency)] if gmm else [])]
    for ending, picture in zip(_ENDINGS, pictures, strict=False):
        Path(f"{stem}{ending}").write_bytes(png(picture))
    return Marked(item.case, Path(f"{stem}{_ENDINGS[0]}"), int(np.count_nonzero(mask)))
