"""Boxes for each image, in one table, and a picture of the surer ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedscan.data.case import Case, DataIssue
from fedscan.data.drawing import png, with_boxes
from fedscan.data.tables import write_table
from fedscan.metrics.detection import Boxes
from fedscan.predict.pipeline import Input, predict_each
from fedscan.predict.writers import Writer
from fedscan.tasks.detection.module import Detector


@dataclass(frozen=True, slots=True)
class Boxed:
    """One image's boxes."""

    case: Case
    boxes: Boxes
    drawn: int


class BoxWriter(Writer[Detector]):
    """`boxes.csv` and `STEM_boxes.png`."""

    def each(self) -> Iterator[Boxed | DataIssue]:
        return predict_each(self.pictures(), self.task.predict_step, self._write)

    def index(self, path: Path, written: Sequence[Boxed]) -> str:
        """A last column names the frame, if any input has several."""
        frame, classes = ["frame"] * any(item.case.frame is not None for item in written), self.task.target.classes
        rows = (
            (str(item.case.image), classes[kind], round(score, 6), *corners.round(2), *[item.case.frame] * len(frame))
            for item in written
            for corners, kind, score in zip(item.boxes.corners, item.boxes.classes, item.boxes.scores, strict=True)
        )
        write_table(path, ["image", "label", "score", "x0", "y0", "x1", "y1", *frame], rows)
        return f"Images with a box sure enough to draw: {sum(item.drawn > 0 for item in written)}."

    def _write(self, item: Input, answers: Sequence[Boxes]) -> Boxed:
        sure = self.task.captioned(answers[0])
        (self.out / f"{item.stem}_boxes.png").write_bytes(png(with_boxes(item.pixels, sure)))
        return Boxed(item.case, answers[0], len(sure))
