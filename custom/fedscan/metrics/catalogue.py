"""What each task's metrics are called, how sites' figures combine, and which round counts as best."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from fedscan.config.target import Target
from fedscan.metrics.estimates import Scores, combine


@dataclass(frozen=True, slots=True)
class Metric:
    """How one score is shown and combined."""

    title: str
    selection_weight: float = 0  # Its weight when validation chooses a model. Negative where lower is better.
    by_cases: bool = True  # Sites count by their cases, and not equally.
    is_headline: bool = False
    is_percent: bool = False


class Catalogue(dict[str, Metric]):
    """A task's metrics by name. The first is the one that says whether joining was worth it."""

    is_summed = False  # Its figures over all sites come from summed counts, and are no means of the sites' own.

    @property
    def lead(self) -> str:
        return next(iter(self))

    @property
    def headlines(self) -> list[str]:
        return [name for name, metric in self.items() if metric.selection_weight or metric.is_headline]

    def across_sites(self, sites: Iterable[Scores], bounds: tuple[float, float] = (0, 1)) -> Scores:
        reported = list(sites)
        found = {name: [scores[name] for scores in reported if name in scores] for name in self}
        scores = {
            name: combine(each, by_cases=self[name].by_cases, bounds=bounds) for name, each in found.items() if each
        }
        by_class = [estimate.value for name, estimate in scores.items() if name.startswith("dice:")]
        if "dice" in scores and len(by_class) > 1:  # Sites may lack classes, and each class must count once.
            scores["dice"] = scores["dice"].moved_to(sum(by_class) / len(by_class))
        return scores

    def selection_score(self, sites: Iterable[Scores]) -> float | None:
        """None without a figure that a model can only earn by finding something."""
        scores = self.across_sites(sites)
        if not any(self[name].selection_weight > 0 for name in scores):
            return None
        return sum(self[name].selection_weight * estimate.value for name, estimate in scores.items())


def catalogue_of(task: str, target: Target, strata: Sequence[str] = (), *, volumes: bool = False) -> Catalogue:
    metrics, is_summed = _CATALOGUES[task][0](target, volumes), _CATALOGUES[task][1]
    by_stratum = {
        f"{name}@{stratum}": Metric(f"{metric.title}, at {stratum}")
        for name, metric in metrics.items()
        if metric.selection_weight or metric.is_headline
        for stratum in strata
    }
    catalogue = Catalogue(metrics | by_stratum)
    catalogue.is_summed = is_summed
    return catalogue


def improves(candidate: float | None, best: float | None) -> bool:
    """A tie goes to the later model, and so does a run with nothing to validate on."""
    return best is None or (candidate is not None and candidate >= best)


def _segmentation(target: Target, volumes: bool) -> dict[str, Metric]:
    if not volumes and len(target.classes) == 1:
        return _lesions() | {f"dice:{target.classes[0]}": Metric(f"Dice, {target.classes[0]}", by_cases=False)}
    cases = "volumes" if volumes else "images"
    return {
        "dice": Metric(
            "Dice, mean of classes" if len(target.classes) > 1 else "Dice", selection_weight=1, by_cases=False
        ),
        "false_alarms": Metric(f"Empty {cases} marked", selection_weight=-0.25, is_percent=True),
        **{
            f"{name}:{label}": Metric(f"{name.capitalize()}, {label}", by_cases=False)
            for label in target.classes
            for name in ("dice", "sensitivity", "precision")
        },
    }


def _lesions() -> dict[str, Metric]:
    outline = {
        "dice": Metric("Lesion Dice", selection_weight=1, by_cases=False),
        # Pooled, since a hospital may have one normal image or hundreds.
        "false_alarms": Metric("Normal images marked", selection_weight=-0.25, is_percent=True),
        "sensitivity": Metric("Pixel sensitivity", by_cases=False),
        "precision": Metric("Pixel precision", by_cases=False),
        "accuracy": Metric("Pixel accuracy", by_cases=False),
    }
    with_gmm = {
        f"{name}_gmm": replace(m, title=f"{m.title}, with GMM", selection_weight=0) for name, m in outline.items()
    }
    return outline | {"auc": Metric("Pixel AUC", by_cases=False)} | with_gmm


def _classification(target: Target, _: bool) -> dict[str, Metric]:
    positive = " or ".join(target.positive)
    by_class = {"precision": "Precision", "recall": "Recall", "f1": "F1", "auc": "AUC"}
    return {
        "auc": Metric(
            "AUC" if len(target.classes) == 2 and target.exclusive else "AUC, mean of classes", selection_weight=1
        ),
        "auc_lesions": Metric(f"AUC, {positive} against other lesions", is_headline=True),
        "accuracy": Metric("Accuracy", selection_weight=0.25)
        if target.exclusive
        else Metric("Accuracy, mean of labels"),
        "balanced_accuracy": Metric("Balanced accuracy"),
        "f1": Metric("F1, mean of classes"),
        "sensitivity": Metric(f"Sensitivity for {positive}"),
        "specificity": Metric(f"Specificity for {positive}"),
        **{
            f"{name}:{label}": Metric(f"{title}, {label}")
            for label in target.classes
            for name, title in by_class.items()
        },
    }


def _detection(target: Target, _: bool) -> dict[str, Metric]:
    return {
        "ap50": Metric("AP50, any lesion", selection_weight=1),
        "map50": Metric("mAP50, mean of classes", selection_weight=0.25),
        "map": Metric("mAP, IoU 0.5 to 0.95"),
        "accuracy": Metric("Accuracy on images with a lesion", is_headline=True),
        "sensitivity": Metric("Lesions found, at one false box in four images"),
        **{f"ap50:{label}": Metric(f"AP50, {label}") for label in target.classes},
    }


def _generation(*_: object) -> dict[str, Metric]:
    metrics = {
        "frechet": Metric("Fréchet distance", is_headline=True),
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


_CATALOGUES: dict[str, tuple[Callable[[Target, bool], dict[str, Metric]], bool]] = {
    "segmentation": (_segmentation, False),
    "classification": (_classification, True),
    "detection": (_detection, True),
    "generation": (_generation, False),
}
