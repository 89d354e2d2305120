"""Scores of one outlined image or volume."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedscan.metrics.classification import binned_auc

Counts = NDArray[np.int64]
_BINS = 4096


def score_outline(marked: NDArray[np.bool_], truth: NDArray[np.bool_]) -> dict[str, float]:
    """An image with a lesion is scored on its outline, and a normal one on whether anything is marked."""
    lesion, drawn = np.count_nonzero(truth), np.count_nonzero(marked)
    if not lesion:
        return {"false_alarms": float(drawn > 0)}
    shared = np.count_nonzero(marked & truth)
    return {
        "dice": 2 * shared / (lesion + drawn),
        "sensitivity": shared / lesion,
        "precision": shared / drawn if drawn else 0.0,
        "accuracy": 1 - (lesion + drawn - 2 * shared) / truth.size,
    }


def pixel_auc(probability: NDArray[np.float32], truth: NDArray[np.bool_]) -> float:
    if truth.all() or not truth.any():
        return float("nan")
    # Bins are even in the logit, since most pixels lie very near 0 or 1.
    clipped = probability.clip(1e-6, 1 - 1e-6)
    bins = ((np.log(clipped / (1 - clipped)) + 14) * (_BINS / 28)).astype(np.intp)
    positive, negative = (np.bincount(bins[side], minlength=_BINS) for side in (truth, ~truth))
    return float(binned_auc(negative, positive))


def score_structures(true: Counts, marked: Counts, shared: Counts, classes: Sequence[str]) -> dict[str, Any]:
    """Scores of one case, from each class's voxels. A class is scored where the case has it, and NaN elsewhere."""
    with np.errstate(invalid="ignore", divide="ignore"):
        is_here = np.where(true > 0, 1, np.nan)
        by_class = {
            "dice": 2 * shared / (true + marked) * is_here,
            "sensitivity": shared / true,
            "precision": shared / marked.clip(1) * is_here,
        }
    return {"dice": by_class["dice"], "false_alarms": np.nan if true.any() else float(marked.any())} | {
        f"{name}:{label}": values[index] for name, values in by_class.items() for index, label in enumerate(classes)
    }
