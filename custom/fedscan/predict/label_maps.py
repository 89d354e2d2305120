"""A label map for each image of several classes, and for each volume."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from fedscan.config.target import Target
from fedscan.data.case import Case, DataIssue, UnusableFile
from fedscan.data.drawing import png, shown_channels
from fedscan.data.reading import read_volume_for
from fedscan.data.tables import write_table
from fedscan.data.volumes import Volume, write_nifti
from fedscan.data.volumes.planes import label_overlay, three_planes
from fedscan.predict.dicom_results import SEG_ERRORS, no_seg, write_dicom_results
from fedscan.predict.pipeline import Input, predict_each
from fedscan.predict.writers import Writer
from fedscan.tasks.segmentation.pictures import PictureSegmenter
from fedscan.tasks.segmentation.segmentation import Segmentation
from fedscan.tasks.segmentation.volumes import VolumeSegmenter


@dataclass(frozen=True, slots=True)
class Labelled:
    """One input's label map, and each class's size: in pixels, or for a volume in ml."""

    case: Case
    mask: Path
    sizes: list[float]


class PictureLabelWriter(Writer[PictureSegmenter]):
    """`STEM_mask.png` with each class's number, `STEM_overlay.png` and `masks.csv`."""

    def each(self) -> Iterator[Labelled | DataIssue]:
        return predict_each(self.pictures(), self.task.predict_step, self._write)

    def index(self, path: Path, written: Sequence[Labelled]) -> str:
        rows = [(str(item.case.image), item.case.frame, item.mask.name, *item.sizes) for item in written]
        write_table(path, ("image", "frame", "mask", *(f"pixels_{name}" for name in self.task.target.classes)), rows)
        return _legend(self.task.target)

    def extras(self, written: Sequence[Labelled]) -> Iterable[DataIssue]:
        names = [name for _, name in _overlapping(self.task.target)]
        masks = [(item.case.image, [_own_file(item.mask, name) for name in names] or [item.mask]) for item in written]
        return write_dicom_results(masks, self.stems, self.out, self.task.card)

    def _write(self, item: Input, answers: Sequence[Segmentation]) -> Labelled:
        found, painted = answers[0], answers[0].painted()
        (mask := self.out / f"{item.stem}_mask.png").write_bytes(png(painted))
        (self.out / f"{item.stem}_overlay.png").write_bytes(png(label_overlay(shown_channels(item.pixels), painted)))
        for index, name in _overlapping(found.target):
            _own_file(mask, name).write_bytes(png(found.mask_of(index) * np.uint8(255)))
        return Labelled(item.case, mask, list(found.sizes()))


class VolumeLabelWriter(Writer[VolumeSegmenter]):
    """`STEM_mask.nii.gz` on the input's own grid, three planes of it, `masks.csv`, and a SEG for DICOM."""

    def each(self) -> Iterator[Labelled | DataIssue]:
        for case, stem in self.stems.items():
            try:
                yield from self._write(case, stem)
            except UnusableFile as error:
                yield error.issue

    def index(self, path: Path, written: Sequence[Labelled]) -> str:
        rows = [(str(item.case.source), item.mask.name, *item.sizes) for item in written]
        write_table(path, ("image", "mask", *(f"ml_{name}" for name in self.task.target.classes)), rows)
        return _legend(self.task.target)

    def _write(self, case: Case, stem: str) -> Iterator[Labelled | DataIssue]:
        volume = read_volume_for(case, self.task.preprocessing)
        image, grid = volume.channels[0], volume.grid
        (found,) = self.task.predict_step([volume])
        painted = found.painted()
        write_nifti(mask := self.out / f"{stem}_mask.nii.gz", painted, grid)
        (self.out / f"{stem}_overlay.png").write_bytes(png(three_planes(image, grid, painted)))
        del image, painted
        for index, name in _overlapping(found.target):
            write_nifti(self.out / f"{stem}_mask_{name}.nii.gz", found.mask_of(index).view(np.uint8), grid)
        yield Labelled(case, mask, [round(size * grid.voxel_ml, 3) for size in found.sizes()])
        if volume.slices:
            yield from self._write_seg(case, self.out / f"{stem}_seg.dcm", volume, found)

    def _write_seg(self, case: Case, path: Path, volume: Volume, found: Segmentation) -> Iterator[DataIssue]:
        from fedscan.predict.dicom_volume_seg import write_series_seg  # highdicom is slow to import.

        card = self.task.card
        masks = {name: partial(found.mask_of, index) for index, name in enumerate(card.classes)}
        try:
            write_series_seg(path, volume, masks, algorithm=card.name, version=card.fedscan)
        except SEG_ERRORS as error:
            yield no_seg(case.source, error)


def _overlapping(target: Target) -> list[tuple[int, str]]:
    """One map cannot hold classes that overlap, so each also gets a file. These are its index and a safe name."""
    names = [re.sub(r"[^\w-]+", "-", name)[:60] for name in target.classes]
    names = [name if names.count(name) == 1 else f"{name}-{n}" for name, n in zip(names, target.numbers, strict=True)]
    return [] if target.exclusive or len(names) == 1 else list(enumerate(names))


def _own_file(label_map: Path, name: str) -> Path:
    return label_map.with_stem(f"{label_map.stem}_{name}")


def _legend(target: Target) -> str:
    return f"Values: {', '.join(f'{n} {name}' for name, n in zip(target.classes, target.numbers, strict=True))}."
