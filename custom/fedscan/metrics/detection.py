"""Scores of a detector, as COCO defines them. Images without lesions count, through their false boxes."""

from dataclasses import dataclass

import numpy as np

from fedscan.metrics.estimates import Values
from fedscan.metrics.summable import Array, Counts, MetricSamples, SummableMetric, bin_of, mean_of_known, spread

MOST_BOXES = 30  # In an image's answer.
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_FALSE_BOXES = 2.0 ** np.arange(-5, 2.1, 0.5)  # In an image.
_USUAL_FALSE_BOXES = 0.25


@dataclass(frozen=True, slots=True)
class Boxes:
    """One image's, the surest first."""

    corners: Array  # x0, y0, x1, y1.
    classes: Array
    scores: Array


def score_boxes(found: Boxes, truth: Boxes, *, label: int, classes: int) -> dict[str, Array]:
    """One case's row. `label` is the whole image's class, or -1 if it has no lesion."""
    overlaps = overlap(found.corners, truth.corners)
    of_its_class = overlaps * (found.classes[:, None] == truth.classes)
    hits = np.stack([_matched(overlaps, 0.5), *(_matched(of_its_class, least) for least in _OVERLAPS)], axis=1)
    room = MOST_BOXES - len(found.scores)
    return {
        "scores": np.pad(found.scores, (0, room)),
        "classes": np.pad(found.classes, (0, room)),
        "hits": np.pad(hits, ((0, room), (0, 0))),
        "lesions": np.bincount(truth.classes, minlength=classes),
        "verdict": np.array([label >= 0, label >= 0 and label in found.classes[:1]]),
    }


def overlap(first: Array, second: Array) -> Array:
    """The IoU of every pair."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(axis=2)
    ours, theirs = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return np.asarray(shared / (ours[:, None] + theirs - shared).clip(1e-12))


class DetectionMetric(SummableMetric):
    """Average precision and the lesions found, as COCO scores boxes."""

    def count(self, values: Values, weights: Array, bins: int) -> Counts:
        classes = len(self.target.classes)
        shapes = {"scores": (MOST_BOXES,), "classes": (MOST_BOXES,), "hits": (MOST_BOXES, 1 + len(_OVERLAPS))}
        shapes |= {"lesions": (classes,), "verdict": (2,)}
        held = {name: values.get(name, np.empty((0, *shape))) for name, shape in shapes.items()}
        cases, places = np.nonzero(held["scores"])
        # For each class and bin: the boxes, those on a lesion of any class, and those right at each overlap.
        kinds = np.c_[np.ones(len(cases)), held["hits"][cases, places]]
        cell = (
            held["classes"][cases, places, None],
            np.arange(kinds.shape[1]),
            bin_of(held["scores"][cases, places, None], bins),
        )
        return {
            "boxes": spread(weights, (classes, kinds.shape[1], bins), cases[:, None], *cell, amounts=kinds),
            "lesions": weights @ held["lesions"],
            "verdict": weights @ held["verdict"],
            "images": weights.sum(axis=1),
        }

    def figures(self, counts: Counts) -> dict[str, MetricSamples]:
        boxes, lesions = _surest_first(counts), counts["lesions"]
        every, found, total = boxes[:, :, 0].sum(axis=1), boxes[:, :, 1].sum(axis=1), lesions.sum(axis=1)
        by_class = _average_precision(boxes[:, :, :1], boxes[:, :, 2:], lesions[:, :, None])
        with_lesion, right = counts["verdict"].T
        with_box = _found_within(counts, np.array([_USUAL_FALSE_BOXES]))[:, 0]
        return {
            "ap50": MetricSamples(_average_precision(every, found, total), total),
            "map50": MetricSamples(mean_of_known(by_class[:, :, 0]), total),
            "map": MetricSamples(mean_of_known(by_class.mean(axis=2)), total),
            "sensitivity": MetricSamples(with_box, total, is_share=True),
            **(
                {"accuracy": MetricSamples(right / with_lesion, with_lesion, is_share=True)}
                if lesions.shape[1] > 1
                else {}
            ),
            **{
                f"ap50:{name}": MetricSamples(by_class[:, i, 0], lesions[:, i])
                for i, name in enumerate(self.target.classes)
            },
        }

    def curves(self, counts: Counts, min_cases: int) -> dict[str, tuple[Array, Array]]:
        every, found = _surest_first(counts).sum(axis=1)[:, :2].transpose(1, 0, 2)
        precision = _precision_at_recalls(every, found, counts["lesions"].sum(axis=1))
        return {
            "froc/any lesion": (_FALSE_BOXES, _found_within(counts, _FALSE_BOXES)),
            "precision-recall/any lesion": (_RECALLS[::2], precision[:, ::2]),
        }


def _matched(overlaps: Array, least: float) -> Array:
    """Each box in turn takes the free lesion that it overlaps most."""
    hits, is_free = np.zeros(len(overlaps)), np.ones(overlaps.shape[1])
    for box in np.flatnonzero((overlaps >= least).any(axis=1)):
        if (open_overlaps := overlaps[box] * is_free).max() >= least:
            hits[box], is_free[open_overlaps.argmax()] = 1, 0
    return hits


def _surest_first(counts: Counts) -> Array:
    """Running totals from the highest score down, without the bins that hold nothing."""
    boxes = counts["boxes"][..., ::-1]
    is_used = boxes.sum(axis=(0, 1, 2)) > 0
    is_used[0] = True
    return np.cumsum(boxes[..., is_used], axis=-1)


def _precision_at_recalls(every: Array, found: Array, lesions: Array) -> Array:
    best_from_here = np.maximum.accumulate(np.nan_to_num(found / every)[..., ::-1], axis=-1)[..., ::-1]
    recall = np.nan_to_num(found / lesions[..., None]).round(9)
    first = np.stack([(recall < wanted).sum(axis=-1) for wanted in _RECALLS], axis=-1)
    padded = np.concatenate([best_from_here, np.zeros_like(best_from_here[..., :1])], axis=-1)
    return np.where(lesions[..., None] > 0, np.take_along_axis(padded, first, axis=-1), np.nan)


def _average_precision(every: Array, found: Array, lesions: Array) -> Array:
    return np.asarray(_precision_at_recalls(every, found, lesions).mean(axis=-1))


def _found_within(counts: Counts, false_boxes: Array) -> Array:
    """The share of lesions found, at each number of false boxes in an image."""
    every, found = _surest_first(counts).sum(axis=1)[:, :2].transpose(1, 0, 2)
    is_allowed = (every - found)[:, None] <= false_boxes[:, None] * counts["images"][:, None, None]
    return np.asarray((found[:, None] * is_allowed).max(axis=2) / counts["lesions"].sum(axis=1)[:, None])
