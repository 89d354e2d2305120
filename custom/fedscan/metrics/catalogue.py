"""What each metric is called, how sites' figures combine, and which round counts as best."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from fedscan.metrics.estimates import Scores, combine


@dataclass(frozen=True, slots=True)
class Metric:
    title: str
    merit: float = 0  # Its weight when validation chooses a model. Negative where lower is better.
    by_cases: bool = False  # Sites count by their cases, and not equally.


_OUTLINE = {
    "dice": Metric("Lesion Dice", merit=1),
    # Pooled, since a hospital may have one normal image or hundreds.
    "false_alarms": Metric("Normal images marked", merit=-0.25, by_cases=True),
    "sensitivity": Metric("Pixel sensitivity"),
    "precision": Metric("Pixel precision"),
    "accuracy": Metric("Pixel accuracy"),
}
METRICS = {
    **_OUTLINE,
    "auc": Metric("Pixel AUC"),
    **{f"{name}_gmm": replace(metric, title=f"{metric.title}, with GMM", merit=0) for name, metric in _OUTLINE.items()},
}


def across_sites(sites: Iterable[Scores], bounds: tuple[float, float] = (0, 1)) -> Scores:
    reported = list(sites)
    found = {name: [scores[name] for scores in reported if name in scores] for name in METRICS}
    return {name: combine(each, by_cases=METRICS[name].by_cases, bounds=bounds) for name, each in found.items() if each}


def merit(scores: Scores) -> float | None:
    """None without a figure that a model can only earn by finding something."""
    if not any(METRICS[name].merit > 0 for name in scores):
        return None
    return sum(METRICS[name].merit * estimate.value for name, estimate in scores.items())


def improves(candidate: float | None, best: float | None) -> bool:
    """A tie goes to the later model, and so does a run with nothing to validate on."""
    return best is None or (candidate is not None and candidate >= best)
