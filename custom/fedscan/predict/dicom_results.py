"""Gathers the masks of DICOM inputs by scan, and writes a SEG and a structured report for each scan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedscan.artifacts.model import ModelCard
from fedscan.data.case import DataIssue
from fedscan.data.images import format_of
from fedscan.predict.masks import Marked


def write_dicom_results(
    marked: Sequence[Marked], stems: Mapping[Path, str], out: Path, card: ModelCard
) -> Iterator[DataIssue]:
    by_file = defaultdict(list)
    for item in marked:
        by_file[item.case.image].append(item)
    if not (files := [file for file in by_file if format_of(file) == "dicom"]):
        return
    from fedscan.predict import dicom_objects  # highdicom is slow to import.

    for scan in dicom_objects.scans_among(files):
        first = next(iter(scan))
        try:
            masks = [item.mask for file in scan for item in by_file[file]]
            for kind, result in dicom_objects.results_for(list(scan.values()), masks, card).items():
                result.save_as(out / f"{stems[first]}_{kind}.dcm", enforce_file_format=True)
        except (ValueError, TypeError, AttributeError, KeyError, IndexError) as error:
            fix = "Its PNG masks were written. Export it again as standard DICOM."
            yield DataIssue(file=first, cause="no SEG or report could be made for it", fix=fix, detail=str(error)[:160])
