"""Class probabilities and a Grad-CAM picture for each image or volume."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedscan.data.case import DataIssue, UnusableFile
from fedscan.data.drawing import png, with_heat
from fedscan.data.regions import resized
from fedscan.predict.pipeline import Input, predict_each
from fedscan.predict.probabilities import Classified, write_probabilities
from fedscan.predict.writers import Writer
from fedscan.tasks.classification.module import Classifier


class ClassWriter(Writer[Classifier]):
    """`predictions.csv` and `STEM_gradcam.png`."""

    def each(self) -> Iterator[Classified | DataIssue]:
        return predict_each(self.pictures(), self.task.predict_step, self._write)

    def index(self, path: Path, written: Sequence[Classified]) -> str:
        threshold = self.task.threshold if self.task.inference.calls_at_threshold else None
        called = Counter(write_probabilities(path, written, self.task.target, threshold))
        return f"Called {', '.join(f'{label}: {called[label]}' for label in self.task.target.classes)}."

    def _write(self, item: Input, answers: Sequence[tuple[Any, Any]]) -> Classified:
        heat = np.zeros(item.pixels.shape[:2], np.float32)
        for box, (_, own) in zip(item.regions, answers, strict=True):
            heat[box.slices] = np.maximum(heat[box.slices], resized(own, heat[box.slices].shape))
        (self.out / f"{item.stem}_gradcam.png").write_bytes(png(with_heat(item.pixels, heat)))
        return Classified(item.case, [probabilities.tolist() for probabilities, _ in answers])


class VolumeClassWriter(ClassWriter):
    """The same for whole volumes, with the picture in three planes."""

    def each(self) -> Iterator[Classified | DataIssue]:
        for case, stem in self.stems.items():
            try:
                probabilities, picture = self.task.explained(case)
            except UnusableFile as error:
                yield error.issue
                continue
            (self.out / f"{stem}_gradcam.png").write_bytes(png(picture))
            yield Classified(case, [probabilities.tolist()])
