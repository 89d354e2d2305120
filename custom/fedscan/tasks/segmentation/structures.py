"""What the segmentation modules have in common."""

from abc import ABC
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedscan.artifacts.weights import Weights
from fedscan.data.labels import LabelNames
from fedscan.data.regions import Mask
from fedscan.metrics.estimates import Values
from fedscan.metrics.segmentation import score_structures
from fedscan.models._backbone import fold_norms
from fedscan.tasks.base import Task
from fedscan.tasks.dataset import CaseDataset, Entry
from fedscan.tasks.segmentation.segmentation import Segmentation, discretise
from fedscan.transforms.volume_augmentation import mirror_axis


class Segmenter(Task, ABC):
    """Any task that outlines."""

    def deploy(self, weights: Weights) -> None:
        super().deploy(weights)
        fold_norms(self.network)


class StructureSegmenter(Segmenter, ABC):
    """Segmentation in which each class is scored by itself, and a site need not have annotated them all."""

    def mean_logits(self, images: Tensor, *, flips: bool) -> Tensor:
        logits, axis = self.logits(images)[0], mirror_axis(self.preprocessing)
        if not (flips and self.inference.average_flips) or axis is None:
            return logits
        return (logits + self.logits(images.flip(2 + axis))[0].flip(2 + axis)) / 2

    def discretise(self, logits: Tensor) -> Tensor:
        return discretise(logits, self.target)

    def annotated(self, names: LabelNames) -> Mask:
        unannotated = set(names.unannotated)
        pairs = zip(self.target.classes, self.target.numbers, strict=True)
        return np.array([not unannotated & {name, str(number)} for name, number in pairs])

    def scores(self, found: Segmentation, codes: NDArray[Any], table: Mask, annotated: Mask) -> dict[str, Any]:
        true, marked, shared = (counts * annotated for counts in found.overlap_with(codes, table))
        return score_structures(true, marked, shared, self.target.classes)

    def true_labels(self, codes: NDArray[Any], table: Mask) -> NDArray[Any]:
        """A label map in the numbers that a prediction is painted with."""
        last = table.shape[1] - 2 - table[:, -2::-1].argmax(axis=1)
        numbers = np.array(self.target.numbers)[last] * table[:, :-1].any(axis=1)
        return numbers.astype(np.min_scalar_type(numbers.max()))[codes]

    def test_batches(self, dataset: CaseDataset) -> Iterable[Entry]:
        """Final scores are on each case's own grid, so it is read again."""
        return iter(dataset.entries)


def telling_cases(dataset: CaseDataset, values: Values) -> list[tuple[str, Entry]]:
    """The best, the median and the worst case and a false alarm, each with its caption."""
    table = values.get("dice", np.empty(0)).reshape(
        len(dataset) if "dice" in values else 0, -1 if "dice" in values else 1
    )
    dice = {index: np.nanmean(row) for index, row in enumerate(table) if np.isfinite(row).any()}
    chosen = []
    if ranked := sorted(dice, key=lambda index: -dice[index]):
        places = {ranked[0]: "Best", ranked[len(ranked) // 2]: "Median", ranked[-1]: "Worst"}  # No case twice.
        chosen += [(f"{place}: Dice {dice[index]:.2f}", dataset.entries[index]) for index, place in places.items()]
    alarms = np.flatnonzero(values.get("false_alarms", np.empty(0)) == 1)
    return chosen + [("A false alarm on a normal case", dataset.entries[index]) for index in alarms[:1].tolist()]
