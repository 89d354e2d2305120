"""Scores made from summed counts, against scikit-learn and the COCO evaluator on the pooled cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import linalg, special, stats
from sklearn import metrics

from fedscan.config.target import Target
from fedscan.metrics.classification import ClassificationMetric
from fedscan.metrics.detection import Boxes, DetectionMetric, score_boxes
from fedscan.metrics.estimates import columns_of
from fedscan.metrics.folds import paired_p_value
from fedscan.metrics.generation import copying, frechet_distance
from fedscan.metrics.summable import CaseCounts, part_of
from fedscan.tasks.detection.merging import merge_boxes

LABELS = ("normal", "benign", "malignant")
CLASSES = ClassificationMetric(Target(classes=LABELS, positive=("malignant",)))
BOXES = DetectionMetric(Target(classes=LABELS[1:]))


def answers(random, cases, *, classes=(0, 1, 2), shift=0, skill=1.5):
    truth = random.choice(classes, cases)
    logits = random.normal(skill * np.eye(3)[truth] + [0, 0, shift])
    return {"truth": truth, "probabilities": special.softmax(logits, axis=1)}


def tallied(values, metric=CLASSES, groups=None, strata=None):
    count = len(next(iter(values.values())))
    return CaseCounts(
        values, list(map(str, range(count) if groups is None else groups)), strata or [""] * count, metric, count
    )


def summed(sites, metric=CLASSES, **options):
    counts = [tallied(site, metric).counts(**options) for site in sites]
    return {name: sum(each[name] for each in counts) for name in counts[0]}


@given(st.integers(0, 10_000), st.floats(0.5, 5))
def test_summed_counts_give_scikit_learns_scores_on_the_pooled_cases(seed, skill):
    random = np.random.default_rng(seed)
    sites = [
        answers(random, 90, skill=skill),
        answers(random, 40, classes=(1, 2), shift=2),
        answers(random, 9, classes=(0,)),
    ]
    scores = {name: e.value for name, e in CLASSES.scores(summed(sites, draws=False)).items()}
    truth, probabilities = (np.concatenate([site[key] for site in sites]) for key in ("truth", "probabilities"))
    called, lesions = probabilities.argmax(axis=1), truth > 0
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(truth, probabilities, multi_class="ovr"), abs=1e-3)
    assert scores["auc_lesions"] == pytest.approx(
        metrics.roc_auc_score(truth[lesions] == 2, probabilities[lesions, 2]), abs=1e-3
    )
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, called))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, called))
    expected = metrics.precision_recall_fscore_support(truth, called)[:3]
    assert np.allclose([[scores[f"{n}:{label}"] for label in LABELS] for n in ("precision", "recall", "f1")], expected)


def test_the_federations_auc_is_not_the_mean_of_the_sites():
    random = np.random.default_rng(0)
    sites = [answers(random, 200, classes=(1, 2), shift=shift, skill=3) for shift in (-5, 5)]
    assert min(tallied(site).means()["auc"].value for site in sites) > 0.95
    assert CLASSES.scores(summed(sites))["auc"].value < 0.8


def test_a_class_that_a_site_lacks_has_no_scores_and_lowers_none():
    scores = tallied(answers(np.random.default_rng(0), 60, classes=(1, 2), skill=20)).estimates()
    assert not [name for name in scores if "normal" in name]
    assert [scores[name].value for name in ("auc", "f1", "balanced_accuracy")] == [1, 1, 1]
    assert scores["auc"].low < 1
    assert "auc" not in tallied(answers(np.random.default_rng(0), 9, classes=(0,))).estimates()


def test_the_threshold_comes_from_validation_and_the_summary_holds_the_test():
    random = np.random.default_rng(0)
    validation, test = answers(random, 3000), answers(random, 400)
    threshold = CLASSES.choose_threshold(part_of(tallied(validation).counts(draws=False), "exact/"))
    false, true, cuts = metrics.roc_curve(validation["truth"] == 2, validation["probabilities"][:, 2])
    assert (true - false)[np.abs(cuts - threshold).argmin()] > (true - false).max() - 0.015
    summary = ClassificationMetric(CLASSES.target, threshold=threshold).summary(summed([test]), 5)
    is_flagged, is_malignant = test["probabilities"][:, 2] >= threshold, test["truth"] == 2
    assert summary.scores["sensitivity"].value == pytest.approx(is_flagged[is_malignant].mean())
    assert summary.scores["specificity"].value == pytest.approx(1 - is_flagged[~is_malignant].mean())
    confusion = metrics.confusion_matrix(test["truth"], test["probabilities"].argmax(axis=1))
    assert [[cell.value for cell in row] for row in summary.confusion] == confusion.tolist()
    roc = summary.curves["roc/malignant"]
    assert metrics.auc(roc.x, roc.y) == pytest.approx(summary.scores["auc:malignant"].value, abs=0.01)


def test_intervals_cover_the_true_auc_when_patients_have_many_images():
    random, covered = np.random.default_rng(0), 0
    for _ in range(40):
        patients = answers(random, 40, classes=(1, 2), skill=1)
        repeated = {name: np.repeat(values, 5, axis=0) for name, values in patients.items()}
        estimate = tallied(repeated, groups=np.repeat(np.arange(40), 5)).estimates()["auc_lesions"]
        covered += estimate.low <= 0.815 <= estimate.high  # As 200,000 cases give it.
    assert covered >= 35


def test_each_stratum_is_scored_by_itself():
    values, strata = answers(np.random.default_rng(0), 80), ["40x", "100x"] * 40
    metric = ClassificationMetric(CLASSES.target, ("40x", "100x", "200x"))
    scores = tallied(values, metric, strata=strata).estimates()
    assert scores["accuracy@40x"].value == np.mean((values["probabilities"].argmax(axis=1) == values["truth"])[::2])
    assert "accuracy@200x" not in scores


def some_boxes(random):
    count = random.integers(3)
    corners = (
        np.tile(random.uniform(0, 200, (count, 2)), 2) + np.c_[np.zeros((count, 2)), random.uniform(30, 90, (count, 2))]
    )
    truth = Boxes(corners, random.integers(2, size=count), np.ones(count))
    near = np.vstack([corners, corners, [[10, 10, 60, 60]]])
    classes = np.r_[truth.classes, random.integers(2, size=count + 1)]
    scores = random.uniform(0.02, np.r_[np.ones(count), np.full(count + 1, 0.6)])
    order = np.argsort(-scores)
    return Boxes((near + random.normal(0, 5, near.shape))[order], classes[order], scores[order]), truth


def coco_precision(images, *, by_class):
    def records(side):
        listed = [
            {"image_id": number, "category_id": int(kind), "bbox": [*box[:2], *(box[2:] - box[:2])], "score": score}
            for number, pair in enumerate(images)
            for box, kind, score in zip(pair[side].corners, pair[side].classes, pair[side].scores, strict=True)
        ]
        return [record | {"id": number, "area": 1, "iscrowd": 0} for number, record in enumerate(listed, start=1)]

    truth = COCO()
    truth.dataset = {"images": [{"id": n} for n in range(len(images))], "categories": [{"id": 0}, {"id": 1}]}
    truth.dataset |= {"annotations": records(1), "info": {}}
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(records(0)), "bbox")
    evaluator.params.useCats = by_class
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][:, :, :, 0, -1]


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_is_cocos_and_images_without_lesions_count(seed):
    random = np.random.default_rng(seed)
    images = [some_boxes(random) for _ in range(120)]
    rows = [score_boxes(*pair, label=-1, classes=2) for pair in images]
    scores = BOXES.scores(summed([columns_of(rows[:50]), columns_of(rows[50:])], BOXES))
    by_class = coco_precision(images, by_class=1)
    expected = coco_precision(images, by_class=0)[0].mean(), by_class[0].mean(), by_class.mean()
    assert [scores[name].value for name in ("ap50", "map50", "map")] == pytest.approx(expected, abs=2e-3)
    with_lesions = columns_of([row for row in rows if row["lesions"].any()])
    assert scores["ap50"].low < scores["ap50"].value < tallied(with_lesions, BOXES).means()["ap50"].value


def test_a_detector_that_finds_nothing_scores_nothing():
    nothing = merge_boxes(np.zeros((1, 9, 4)), np.zeros((1, 9, 2)))
    row = score_boxes(nothing, Boxes(np.array([[0.0, 0, 1, 1]]), np.array([1]), np.ones(1)), label=1, classes=2)
    scores = tallied(columns_of([row] * 6), BOXES).estimates()
    assert [scores[name].value for name in ("ap50", "accuracy", "sensitivity")] == [0, 0, 0]


def test_boxes_merge_across_classes_and_views():
    corners = np.array([[[0.1, 0.1, 0.5, 0.5], [0.7, 0.7, 0.9, 0.9]], [[0.12, 0.1, 0.52, 0.5], [0.9, 0.9, 0.7, 0.7]]])
    merged = merge_boxes(corners, np.array([[[0.8, 0], [0, 0.6]], [[0, 0.8], [0.9, 0.9]]]))
    assert merged.scores == pytest.approx([0.8, 0.3]) and merged.classes[1] == 1
    assert merged.corners[0] == pytest.approx([0.11, 0.1, 0.51, 0.5])


def test_the_frechet_distance_is_the_textbook_formula():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(300, 8)), random.normal(0.5, 1, (200, 8)) @ random.normal(size=(8, 8))
    ours, theirs = np.cov(first.T), np.cov(second.T)
    expected = np.square(first.mean(0) - second.mean(0)).sum() + np.trace(
        ours + theirs - 2 * linalg.sqrtm(ours @ theirs)
    )
    assert frechet_distance(first, second) == pytest.approx(expected.real)


@pytest.mark.parametrize("has_held_out", [True, False])
def test_copies_are_counted_and_fresh_images_are_not(has_held_out):
    random = np.random.default_rng(0)
    training, held_out, samples = random.normal(size=(3, 100, 64))
    samples[:20] = training[:20] + 0.2 * samples[:20]
    training, held_out, samples = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (training, held_out, samples))
    figures = copying(samples, training, held_out if has_held_out else None)
    assert (figures["copies"], figures["real_copies"]) == (0.2, 0)


def test_the_paired_test_is_students_with_the_correction_for_shared_cases():
    differences = [0.02, 0.05, -0.01, 0.04, 0.03]
    statistic = stats.ttest_1samp(differences, 0).statistic / np.sqrt(1 + 5 / 4)
    assert paired_p_value(differences, folds=5) == pytest.approx(2 * stats.t.sf(statistic, 4))
