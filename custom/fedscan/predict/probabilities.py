"""`predictions.csv`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedscan.config.target import Target
from fedscan.data.case import SEPARATOR, Case
from fedscan.data.tables import write_table
from fedscan.metrics.multilabel import called_labels
from fedscan.metrics.summable import Threshold


@dataclass(frozen=True, slots=True)
class Classified:
    """One input's probabilities: a row for the whole of it, or for each box that was given."""

    case: Case
    probabilities: list[list[float]]


def write_probabilities(
    path: Path, classified: Sequence[Classified], target: Target, threshold: Threshold = None
) -> list[str]:
    """Gives every label that was called. A last column names the frame, if any input has several."""
    frame = ["frame"] * any(item.case.frame is not None and not item.case.is_volume for item in classified)
    answers = [
        (item.case, row, called_labels(np.array(row), target, threshold))
        for item in classified
        for row in item.probabilities
    ]
    rows = (
        (str(case.source), SEPARATOR.join(called), *(round(p, 9) for p in row), *[case.frame] * len(frame))
        for case, row, called in answers
    )
    write_table(path, ["image", "label", *(f"p_{label}" for label in target.classes), *frame], rows)
    return [label for *_, called in answers for label in called]
