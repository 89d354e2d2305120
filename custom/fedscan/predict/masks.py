"""A mask and an overlay for each 2D image, from a model of one kind of lesion."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedscan.data.case import Case, DataIssue
from fedscan.data.drawing import overlay, png, saliency_picture
from fedscan.data.tables import write_table
from fedscan.predict.dicom_results import write_dicom_results
from fedscan.predict.pipeline import Input, predict_each
from fedscan.predict.writers import Writer
from fedscan.tasks.segmentation.gmm import gmm_saliency
from fedscan.tasks.segmentation.lesions import LesionSegmenter, SegmentationOutput

_ENDINGS = ("_mask.png", "_overlay.png", "_saliency.png")


@dataclass(frozen=True, slots=True)
class Marked:
    """One image's mask."""

    case: Case
    mask: Path
    lesion_pixels: int


class LesionWriter(Writer[LesionSegmenter]):
    """`STEM_mask.png`, `STEM_overlay.png`, `masks.csv`, and a SEG and a report for DICOM."""

    def each(self) -> Iterator[Marked | DataIssue]:
        return predict_each(self.pictures(), self.task.predict_step, self._write)

    def index(self, path: Path, written: Sequence[Marked]) -> str:
        rows = [(str(item.case.image), item.case.frame, item.mask.name, item.lesion_pixels) for item in written]
        write_table(path, ("image", "frame", "mask", "lesion_pixels"), rows)
        return f"Images with something marked: {sum(item.lesion_pixels > 0 for item in written)}."

    def extras(self, written: Sequence[Marked]) -> Iterable[DataIssue]:
        masks = [(item.case.image, [item.mask]) for item in written]
        return write_dicom_results(masks, self.stems, self.out, self.task.card)

    def _write(self, item: Input, outputs: Sequence[SegmentationOutput]) -> Marked:
        shape, stem = item.pixels.shape[:2], self.out / item.stem
        mask, saliency = np.zeros(shape, bool), np.zeros(shape, np.uint8)
        for box, output in zip(item.regions, outputs, strict=True):
            mask[box.slices] |= output.mask(gmm=self.gmm)
            if self.gmm and output.has_lesion:
                saliency[box.slices] = np.maximum(saliency[box.slices], gmm_saliency(output.probability))
        pictures = [mask * np.uint8(255), overlay(item.pixels, mask)]
        pictures += [saliency_picture(saliency)] if self.gmm else []
        for ending, picture in zip(_ENDINGS, pictures, strict=False):
            Path(f"{stem}{ending}").write_bytes(png(picture))
        return Marked(item.case, Path(f"{stem}{_ENDINGS[0]}"), int(np.count_nonzero(mask)))
