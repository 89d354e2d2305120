"""Class probabilities and a Grad-CAM picture for each image."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedscan.data.case import DataIssue
from fedscan.data.drawing import png, with_heat
from fedscan.data.regions import resized
from fedscan.predict.pipeline import Input, predict_each
from fedscan.predict.probabilities import Classified, write_probabilities
from fedscan.tasks.classification import Classifier


def write_heat_maps(
    task: Classifier, inputs: Iterator[Input | DataIssue], out: Path
) -> Iterator[Classified | DataIssue]:
    def write(item: Input, answers: Sequence[tuple[Any, Any]]) -> Classified:
        heat = np.zeros(item.pixels.shape[:2], np.float32)
        for box, (_, own) in zip(item.regions, answers, strict=True):
            heat[box.slices] = np.maximum(heat[box.slices], resized(own, heat[box.slices].shape))
        (out / f"{item.stem}_gradcam.png").write_bytes(png(with_heat(item.pixels, heat)))
        return Classified(item.case, [probabilities.tolist() for probabilities, _ in answers])

    return predict_each(inputs, lambda images: list(zip(*task.explain(images), strict=True)), write)


def write_index(path: Path, classified: Sequence[Classified], labels: Sequence[str]) -> str:
    """Gives a sentence about them."""
    called = Counter(write_probabilities(path, classified, labels))
    return f"Called {', '.join(f'{label}: {called[label]}' for label in labels)}."
