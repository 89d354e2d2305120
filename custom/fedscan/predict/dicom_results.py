"""Gathers the masks of 2D DICOM inputs by scan, and writes a SEG and a structured report for each scan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fedscan.artifacts.model import ModelCard
from fedscan.data.case import Case, DataIssue
from fedscan.data.images import format_of
from fedscan.data.regions import Mask

SEG_ERRORS = (ValueError, TypeError, AttributeError, KeyError, IndexError)  # How highdicom refuses its sources.


def write_dicom_results(
    masks: Sequence[tuple[Path, Sequence[Path]]], stems: Mapping[Case, str], out: Path, card: ModelCard
) -> Iterator[DataIssue]:
    """`masks` pairs each image, or each frame of one, with the file of its label map, or a file for each class."""
    by_file, stem_of = defaultdict(list), {case.image: stem for case, stem in stems.items()}
    for image, mask in masks:
        by_file[image].append(mask)
    if not (files := [file for file in by_file if format_of(file) == "dicom"]):
        return
    from fedscan.predict import dicom_objects  # highdicom is slow to import.

    for scan in dicom_objects.scans_among(files):
        first = next(iter(scan))
        try:
            own = np.stack([_classes_in(files, card) for image in scan for files in by_file[image]])
            for kind, result in dicom_objects.results_for(list(scan.values()), own, card).items():
                result.save_as(out / f"{stem_of[first]}_{kind}.dcm", enforce_file_format=True)
        except SEG_ERRORS as error:
            yield no_seg(first, error)


def _classes_in(files: Sequence[Path], card: ModelCard) -> Mask:
    values = np.dstack([np.asarray(Image.open(file)) for file in files])
    return values > 0 if len(files) == len(card.classes) else np.equal(values, card.target.numbers)


def no_seg(file: Path, error: Exception) -> DataIssue:
    fix = "Its masks were written. Export it again as standard DICOM."
    return DataIssue(file=file, cause="no SEG or report could be made for it", fix=fix, detail=str(error)[:160])
