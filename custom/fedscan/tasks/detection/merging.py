"""Makes one box a lesion from the candidates of several views: a model, its mirrored image, or an ensemble's."""

import numpy as np

from fedscan.metrics.detection import MOST_BOXES, Boxes, overlap
from fedscan.metrics.summable import Array

_LOWEST_SCORE = 0.01
_MOST_CANDIDATES = 100  # In one view.
_SAME_LESION, _SAME_BOX = 0.3, 0.55  # As IoU.


def merge_boxes(corners: Array, probabilities: Array) -> Boxes:
    """Both are (view, point, …). A box's score is for a lesion of any class, and its mean over the views."""
    scores = (1 - (1 - probabilities).prod(axis=2)) * (corners[..., 2:] > corners[..., :2]).all(axis=2)
    floors = np.sort(scores, axis=1)[:, -_MOST_CANDIDATES:][:, :1].clip(_LOWEST_SCORE)
    views, points = np.nonzero(scores >= floors)
    corners, probabilities, scores = corners[views, points], probabilities[views, points], scores[views, points]
    free, merged = scores.copy(), list[list[float]]()
    while free.any() and len(merged) < MOST_BOXES:
        overlaps = overlap(corners[free.argmax(), None], corners)[0]
        overlaps[free.argmax()] = 1
        votes, is_same = np.square(free) * (overlaps > _SAME_BOX), overlaps > _SAME_LESION
        by_view = np.zeros(len(floors))
        np.maximum.at(by_view, views, free * is_same)
        merged.append([*(votes @ corners / votes.sum()), (votes @ probabilities).argmax(), by_view.mean()])
        free[is_same] = 0
    table = np.array(sorted(merged, key=lambda row: -row[5])).reshape(-1, 6)
    return Boxes(table[:, :4], table[:, 4].astype(int), table[:, 5])
