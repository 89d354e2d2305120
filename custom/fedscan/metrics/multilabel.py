"""Scores of a classifier that gives each case any number of labels."""

from itertools import compress

import numpy as np

from fedscan.config.target import Target
from fedscan.metrics.classification import FALSE_POSITIVE_RATES, binned_auc, binned_roc, youden_threshold
from fedscan.metrics.estimates import Values
from fedscan.metrics.summable import (
    Array,
    Counts,
    MetricSamples,
    SummableMetric,
    Threshold,
    bin_of,
    mean_of_known,
    spread,
)

UNTUNED_THRESHOLD = 0.5


def called_labels(probabilities: Array, target: Target, threshold: Threshold = None) -> list[str]:
    """The likeliest class on the side of the threshold where the case falls, or every label that reaches its own."""
    if target.exclusive:
        if isinstance(threshold, float) and (is_positive := np.isin(target.classes, target.positive)).any():
            probabilities = np.where(is_positive == (probabilities[is_positive].sum() >= threshold), probabilities, -1)
        return [target.classes[int(np.argmax(probabilities))]]
    return list(compress(target.classes, np.greater_equal(probabilities, threshold or UNTUNED_THRESHOLD)))


class MultiLabelMetric(SummableMetric):
    """Each label against its absence, from each case's `truth` and `probabilities` for every label."""

    has_threshold = True

    def count(self, values: Values, weights: Array, bins: int) -> Counts:
        labels = len(self.target.classes)
        truth, probabilities = (values.get(name, np.empty((0, labels))) for name in ("truth", "probabilities"))
        cell = np.arange(labels), truth, bin_of(probabilities, bins)
        return {"against_rest": spread(weights, (labels, 2, bins), np.arange(len(truth))[:, None], *cell)}

    def figures(self, counts: Counts) -> dict[str, MetricSamples]:
        negative, positive = counts["against_rest"].transpose(2, 0, 1, 3)
        bins = negative.shape[-1]
        is_called = np.arange(bins) >= bin_of(np.array(self.threshold or UNTUNED_THRESHOLD) + 1e-9, bins)[..., None]
        true, absent = positive.sum(axis=2), negative.sum(axis=2)
        right, wrong = (positive * is_called).sum(axis=2), (negative * is_called).sum(axis=2)
        everyone, is_here = true[:, 0] + absent[:, 0], np.where(true > 0, 1, np.nan)
        by_label = {
            "precision": MetricSamples(right / (right + wrong) * is_here, right + wrong, is_share=True),
            "recall": MetricSamples(right / true, true, is_share=True),
            "f1": MetricSamples(2 * right / (true + right + wrong) * is_here, true),
            "auc": MetricSamples(binned_auc(negative, positive), np.minimum(true, absent)),
        }
        means = {
            "auc": by_label["auc"].values,
            "accuracy": (right + absent - wrong) / everyone[:, None],
            "balanced_accuracy": (right / true + 1 - wrong / absent) / 2,
            "f1": by_label["f1"].values,
        }
        return {name: MetricSamples(mean_of_known(values), everyone) for name, values in means.items()} | {
            f"{name}:{label}": MetricSamples(samples.values[:, index], samples.cases[:, index], samples.is_share)
            for name, samples in by_label.items()
            for index, label in enumerate(self.target.classes)
        }

    def curves(self, counts: Counts, min_cases: int) -> dict[str, tuple[Array, Array]]:
        by_label = zip(self.target.classes, counts["against_rest"].transpose(1, 2, 0, 3), strict=True)
        return {
            f"roc/{label}": (FALSE_POSITIVE_RATES, binned_roc(*sides))
            for label, sides in by_label
            if sides[:, 0].sum(axis=1).min() >= min_cases
        }

    def choose_threshold(self, validation: Counts) -> tuple[float, ...]:
        return tuple(youden_threshold(*sides) or UNTUNED_THRESHOLD for sides in validation["against_rest"][0])
