"""What `predict` writes for each task."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fedscan.artifacts.model import ModelCard
from fedscan.data.case import DataIssue
from fedscan.predict import boxes, classes, masks
from fedscan.predict.dicom_results import write_dicom_results
from fedscan.predict.pipeline import Input
from fedscan.tasks.base import Task
from fedscan.tasks.classification import Classifier
from fedscan.tasks.detection import Detector
from fedscan.tasks.segmentation import Segmenter


@dataclass(frozen=True, slots=True)
class Writer:
    each: Callable[[Iterator[Input | DataIssue], Path], Iterator[Any]]
    index: Callable[[Path, list[Any]], str]
    extras: Callable[[list[Any], Path], Iterable[DataIssue]] = lambda images, folder: ()


def writer_for(task: Task, card: ModelCard, stems: Mapping[Path, str], *, gmm: bool) -> Writer:
    if isinstance(task, Classifier):
        return Writer(partial(classes.write_heat_maps, task), partial(classes.write_index, labels=card.classes))
    if isinstance(task, Detector):
        return Writer(partial(boxes.write_pictures, task), partial(boxes.write_index, classes=card.classes))
    assert isinstance(task, Segmenter)
    return Writer(
        partial(masks.write_masks, task, gmm=gmm),
        masks.write_index,
        lambda marked, folder: write_dicom_results(marked, stems, folder, card),
    )
