"""Scores of a classifier, from each case's `truth` and `probabilities`."""

import numpy as np

from fedscan.config.study import NORMAL
from fedscan.metrics.estimates import Values
from fedscan.metrics.summable import (
    COARSE_BINS,
    Array,
    Counts,
    MetricSamples,
    SummableMetric,
    bin_of,
    edge_of,
    mean_of_known,
    spread,
)

_CALIBRATION_BINS = 5
FALSE_POSITIVE_RATES = np.linspace(0, 1, 51)


class ClassificationMetric(SummableMetric):
    """One class for each case."""

    has_threshold = True

    def count(self, values: Values, weights: Array, bins: int) -> Counts:
        labels = self.target.classes
        truth = values.get("truth", np.empty(0)).astype(int)
        probabilities = values.get("probabilities", np.empty((0, len(labels))))
        cases, classes = np.arange(len(truth)), np.arange(len(labels))
        is_positive = np.isin(labels, self.target.positive)
        score = probabilities[:, is_positive].sum(axis=1)
        tenth = (score * _CALIBRATION_BINS).astype(int).clip(0, _CALIBRATION_BINS - 1)
        by_class = classes, truth[:, None] == classes, bin_of(probabilities, bins)
        calibration = np.stack([np.ones(len(truth)), score, is_positive[truth]])
        return {
            "confusion": spread(weights, (len(labels),) * 2, cases, truth, probabilities.argmax(axis=1)),
            "against_rest": spread(weights, (len(labels), 2, bins), cases[:, None], *by_class),
            "positive": spread(weights, (len(labels), bins), cases, truth, bin_of(score, bins)),
            "calibration": spread(weights, (3, _CALIBRATION_BINS), cases, np.c_[:3], tenth, amounts=calibration),
        }

    def figures(self, counts: Counts) -> dict[str, MetricSamples]:
        confusion = counts["confusion"]
        right, true, called = np.diagonal(confusion, axis1=1, axis2=2), confusion.sum(axis=2), confusion.sum(axis=1)
        everyone, is_here = true.sum(axis=1), np.where(true > 0, 1, np.nan)  # A class that a site lacks has no scores.
        by_class = {
            "precision": MetricSamples(right / called * is_here, called, is_share=True),
            "recall": MetricSamples(right / true, true, is_share=True),
            "f1": MetricSamples(2 * right / (true + called) * is_here, true),
            "auc": MetricSamples(
                binned_auc(*counts["against_rest"].transpose(2, 0, 1, 3)), np.minimum(true, everyone[:, None] - true)
            ),
        }
        figures = {
            "auc": MetricSamples(mean_of_known(by_class["auc"].values), everyone),
            "accuracy": MetricSamples(right.sum(axis=1) / everyone, everyone, is_share=True),
            "balanced_accuracy": MetricSamples(mean_of_known(by_class["recall"].values), everyone),
            "f1": MetricSamples(mean_of_known(by_class["f1"].values), everyone),
        }
        if lesions := self._among_lesions(counts):
            figures["auc_lesions"] = MetricSamples(binned_auc(*lesions), np.add(*lesions).sum(axis=1))
        if isinstance(self.threshold, float):
            negative, positive = self._sides(counts)
            cut = int(bin_of(np.array(self.threshold + 1e-9), negative.shape[1]))
            for name, correct, side in (("sensitivity", np.s_[cut:], positive), ("specificity", np.s_[:cut], negative)):
                figures[name] = MetricSamples(
                    side[:, correct].sum(axis=1) / side.sum(axis=1), side.sum(axis=1), is_share=True
                )
        return figures | {
            f"{name}:{label}": MetricSamples(figure.values[:, index], figure.cases[:, index], figure.is_share)
            for name, figure in by_class.items()
            for index, label in enumerate(self.target.classes)
        }

    def curves(self, counts: Counts, min_cases: int) -> dict[str, tuple[Array, Array]]:
        positive = " or ".join(self.target.positive)
        contrasts = {positive: self._sides(counts)} if positive else {}
        if lesions := self._among_lesions(counts):
            contrasts[f"{positive}, among lesions"] = lesions
        if len(self.target.classes) > 2 or not positive:
            contrasts |= dict(
                zip(self.target.classes, map(tuple, counts["against_rest"].transpose(1, 2, 0, 3)), strict=True)
            )
        curves = {
            f"roc/{title}": (
                FALSE_POSITIVE_RATES,
                binned_roc(*sides) * (1 if min(s[0].sum() for s in sides) >= min_cases else np.nan),
            )
            for title, sides in contrasts.items()
        }
        cases, predicted, observed = counts["calibration"].transpose(1, 0, 2)
        said = np.where(cases[0] >= min_cases, predicted[0] / cases[0], np.nan)
        return curves | ({f"calibration/{positive}": (said, observed / cases)} if positive else {})

    def choose_threshold(self, validation: Counts) -> float | None:
        return youden_threshold(*(side[0] for side in self._sides(validation)))

    def _sides(self, counts: Counts, without: str = "") -> tuple[Array, Array]:
        labels = np.array(self.target.classes)
        is_positive = np.isin(labels, self.target.positive)
        histograms = counts["positive"]
        return histograms[:, ~is_positive & (labels != without)].sum(axis=1), histograms[:, is_positive].sum(axis=1)

    def _among_lesions(self, counts: Counts) -> tuple[Array, Array] | None:
        negatives = set(self.target.classes) - set(self.target.positive)
        return self._sides(counts, without=NORMAL) if self.target.positive and negatives > {NORMAL} else None


def youden_threshold(negative: Array, positive: Array) -> float | None:
    """Where sensitivity plus specificity is highest. It lies on a coarse edge, so that the draws can use it."""
    negative, positive = (side.reshape(COARSE_BINS, -1).sum(axis=1) for side in (negative, positive))
    if not (negative.any() and positive.any()):
        return None
    youden = (np.cumsum(negative) / negative.sum() - np.cumsum(positive) / positive.sum())[:-1].round(9)
    best = np.flatnonzero(youden == youden.max())
    return edge_of(int(best[len(best) // 2]) + 1, COARSE_BINS)


def binned_auc(negative: Array, positive: Array) -> Array:
    below = np.cumsum(negative, axis=-1) - negative / 2
    return np.asarray((positive * below).sum(axis=-1) / (positive.sum(axis=-1) * negative.sum(axis=-1)))


def binned_roc(negative: Array, positive: Array) -> Array:
    rates = (np.cumsum(np.pad(side[:, ::-1], ((0, 0), (1, 0))), axis=1) for side in (negative, positive))
    return np.array([np.interp(FALSE_POSITIVE_RATES, x / x[-1], y / y[-1]) for x, y in zip(*rates, strict=True)])
