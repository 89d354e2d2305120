"""`predictions.csv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedscan.data.case import Case
from fedscan.data.tables import write_table


@dataclass(frozen=True, slots=True)
class Classified:
    case: Case
    probabilities: list[list[float]]  # For the image, or for each box that was given.


def write_probabilities(path: Path, classified: Sequence[Classified], labels: Sequence[str]) -> list[str]:
    """Gives each row's label. A last column names the frame, if any input has several."""
    frame = ["frame"] * any(item.case.frame is not None for item in classified)
    rows = [
        (
            str(item.case.image),
            labels[row.index(max(row))],
            *(round(p, 9) for p in row),
            *[item.case.frame] * len(frame),
        )
        for item in classified
        for row in item.probabilities
    ]
    write_table(path, ["image", "label", *(f"p_{label}" for label in labels), *frame], rows)
    return [str(row[1]) for row in rows]
