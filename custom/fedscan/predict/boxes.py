"""Boxes for each image, in one table, and a picture of the surer ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedscan.data.case import Case, DataIssue
from fedscan.data.drawing import png, with_boxes
from fedscan.data.tables import write_table
from fedscan.metrics.detection import Boxes
from fedscan.predict.pipeline import Input, predict_each
from fedscan.tasks.detection import Detector


@dataclass(frozen=True, slots=True)
class Boxed:
    case: Case
    boxes: Boxes
    drawn: int


def write_pictures(task: Detector, inputs: Iterator[Input | DataIssue], out: Path) -> Iterator[Boxed | DataIssue]:
    def write(item: Input, answers: Sequence[Boxes]) -> Boxed:
        sure = task.captioned(answers[0])
        (out / f"{item.stem}_boxes.png").write_bytes(png(with_boxes(item.pixels, sure)))
        return Boxed(item.case, answers[0], len(sure))

    return predict_each(inputs, task.detect, write)


def write_index(path: Path, boxed: Sequence[Boxed], classes: Sequence[str]) -> str:
    """Gives a sentence about them. A last column names the frame, if any input has several."""
    frame = ["frame"] * any(item.case.frame is not None for item in boxed)
    rows = (
        (str(item.case.image), classes[kind], round(score, 6), *corners.round(2), *[item.case.frame] * len(frame))
        for item in boxed
        for corners, kind, score in zip(item.boxes.corners, item.boxes.classes, item.boxes.scores, strict=True)
    )
    write_table(path, ["image", "label", "score", "x0", "y0", "x1", "y1", *frame], rows)
    return f"Images with a box sure enough to draw: {sum(item.drawn > 0 for item in boxed)}."
