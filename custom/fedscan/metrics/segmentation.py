"""Scores of one outlined image."""

import numpy as np
from numpy.typing import NDArray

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
    return float(positive @ (np.cumsum(negative) - negative / 2) / (positive.sum() * negative.sum()))
