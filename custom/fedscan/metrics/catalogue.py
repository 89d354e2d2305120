"""What each task's metrics are called, how sites' figures combine, and which round counts as best."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from fedscan.config.study import Study
from fedscan.metrics.estimates import Scores, combine


@dataclass(frozen=True, slots=True)
class Metric:
    title: str
    merit: float = 0  # Its weight when validation chooses a model. Negative where lower is better.
    by_cases: bool = True  # Sites count by their cases, and not equally.
    is_headline: bool = False
    is_percent: bool = False


class Catalogue(dict[str, Metric]):
    """The first metric is the one that says whether joining was worth it."""

    @property
    def lead(self) -> str:
        return next(iter(self))

    @property
    def headlines(self) -> list[str]:
        return [name for name, metric in self.items() if metric.merit or metric.is_headline]

    def across_sites(self, sites: Iterable[Scores], bounds: tuple[float, float] = (0, 1)) -> Scores:
        reported = list(sites)
        found = {name: [scores[name] for scores in reported if name in scores] for name in self}
        return {
            name: combine(each, by_cases=self[name].by_cases, bounds=bounds) for name, each in found.items() if each
        }

    def merit(self, sites: Iterable[Scores]) -> float | None:
        """None without a figure that a model can only earn by finding something."""
        scores = self.across_sites(sites)
        if not any(self[name].merit > 0 for name in scores):
            return None
        return sum(self[name].merit * estimate.value for name, estimate in scores.items())


def catalogue_of(study: Study) -> Catalogue:
    metrics = _CATALOGUES[study.task](study)
    by_stratum = {
        f"{name}@{stratum}": Metric(f"{metric.title}, at {stratum}")
        for name, metric in metrics.items()
        if metric.merit or metric.is_headline
        for stratum in study.strata
    }
    return Catalogue(metrics | by_stratum)


def improves(candidate: float | None, best: float | None) -> bool:
    """A tie goes to the later model, and so does a run with nothing to validate on."""
    return best is None or (candidate is not None and candidate >= best)


def _segmentation(_: Study) -> dict[str, Metric]:
    outline = {
        "dice": Metric("Lesion Dice", merit=1, by_cases=False),
        # Pooled, since a hospital may have one normal image or hundreds.
        "false_alarms": Metric("Normal images marked", merit=-0.25, is_percent=True),
        "sensitivity": Metric("Pixel sensitivity", by_cases=False),
        "precision": Metric("Pixel precision", by_cases=False),
        "accuracy": Metric("Pixel accuracy", by_cases=False),
    }
    with_gmm = {f"{name}_gmm": replace(m, title=f"{m.title}, with GMM", merit=0) for name, m in outline.items()}
    return outline | {"auc": Metric("Pixel AUC", by_cases=False)} | with_gmm


def _classification(study: Study) -> dict[str, Metric]:
    positive = " or ".join(study.positive)
    by_class = {"precision": "Precision", "recall": "Recall", "f1": "F1", "auc": "AUC"}
    return {
        "auc": Metric("AUC" if len(study.labels) == 2 else "AUC, mean of classes", merit=1),
        "auc_lesions": Metric(f"AUC, {positive} against other lesions", is_headline=True),
        "accuracy": Metric("Accuracy", merit=0.25),
        "balanced_accuracy": Metric("Balanced accuracy"),
        "f1": Metric("F1, mean of classes"),
        "sensitivity": Metric(f"Sensitivity for {positive}"),
        "specificity": Metric(f"Specificity for {positive}"),
        **{
            f"{name}:{label}": Metric(f"{title}, {label}") for label in study.labels for name, title in by_class.items()
        },
    }


def _detection(study: Study) -> dict[str, Metric]:
    return {
        "ap50": Metric("AP50, any lesion", merit=1),
        "map50": Metric("mAP50, mean of classes", merit=0.25),
        "map": Metric("mAP, IoU 0.5 to 0.95"),
        "accuracy": Metric("Accuracy on images with a lesion", is_headline=True),
        "sensitivity": Metric("Lesions found, at one false box in four images"),
        **{f"ap50:{label}": Metric(f"AP50, {label}") for label in study.classes},
    }


def _generation(study: Study) -> dict[str, Metric]:
    metrics = {
        "frechet": Metric(f"Fréchet distance, in {study.model.backbone}", is_headline=True),
        "variance": Metric("Variance, over the real images'", is_headline=True),
        "copies": Metric("Samples that are copies", is_headline=True, is_percent=True),
        "real_copies": Metric("Real images that pass for copies", is_percent=True),
        "nearness": Metric("Distance to training images, over real images'"),
        "auc": Metric("Classifier's AUC", is_headline=True),
        "accuracy": Metric("Classifier's accuracy"),
        "f1": Metric("Classifier's F1"),
        "dice": Metric("Segmenter's Dice", is_headline=True),
    }
    return {name: replace(metric, by_cases=False) for name, metric in metrics.items()}


_CATALOGUES = {
    "segmentation": _segmentation,
    "classification": _classification,
    "detection": _detection,
    "generation": _generation,
}
