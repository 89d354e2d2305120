"""What `predict` writes for each kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedscan.data.case import Case, DataIssue
from fedscan.predict.pipeline import GivenBoxes, Input, read_inputs
from fedscan.tasks.base import Task


@dataclass(frozen=True)
class Writer[Module: Task](ABC):
    """Answers each input with a model, and writes its files."""

    task: Module
    stems: Mapping[Case, str]
    out: Path
    boxes: GivenBoxes = None
    gmm: bool = False

    @abstractmethod
    def each(self) -> Iterator[Any]:
        """A record of each input as it is written, or the issue that stopped it."""

    @abstractmethod
    def index(self, path: Path, written: Sequence[Any]) -> str:
        """Writes the table of them all, and gives a sentence about them."""

    def extras(self, written: Sequence[Any]) -> Iterable[DataIssue]:
        """Writes whatever needs several inputs at once."""
        return ()

    def pictures(self) -> Iterator[Input | DataIssue]:
        return read_inputs(self.stems, self.task.card, self.boxes)


def writer_of(task: Task) -> type[Writer[Any]]:
    from fedscan.predict import boxes, classes, label_maps, masks

    writers: dict[str, type[Writer[Any]]] = {
        "Classifier": classes.ClassWriter,
        "VolumeClassifier": classes.VolumeClassWriter,
        "Detector": boxes.BoxWriter,
        "LesionSegmenter": masks.LesionWriter,
        "PictureSegmenter": label_maps.PictureLabelWriter,
        "VolumeSegmenter": label_maps.VolumeLabelWriter,
    }
    return writers[type(task).__name__]
