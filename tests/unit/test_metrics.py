import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from torchmetrics.functional.image import multiscale_structural_similarity_index_measure

from fedscan.config.target import Target
from fedscan.metrics.catalogue import catalogue_of
from fedscan.metrics.estimates import CaseScores, Estimate, columns_of
from fedscan.metrics.segmentation import pixel_auc, score_outline
from fedscan.report.verdict import verdict
from fedscan.tasks.segmentation.gmm import gmm_saliency, gmm_threshold
from fedscan.tasks.segmentation.losses import focal_ssim_iou, ms_ssim


def test_pixel_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.random(20_000) < 0.1
    probability = (1 / (1 + np.exp(-random.normal(6 * truth - 5, 3)))).astype(np.float32)
    marked = probability > 0.5
    references = {"dice": metrics.f1_score, "sensitivity": metrics.recall_score}
    references |= {"precision": metrics.precision_score, "accuracy": metrics.accuracy_score}
    assert score_outline(marked, truth) == pytest.approx({name: f(truth, marked) for name, f in references.items()})
    assert pixel_auc(probability, truth) == pytest.approx(metrics.roc_auc_score(truth, probability), abs=1e-4)


def test_normal_images_never_raise_lesion_dice():
    empty, lesion = np.zeros((4, 4), bool), np.eye(4, dtype=bool)
    rows = [score_outline(*pair) for pair in ((empty, lesion), (empty, empty), (empty, empty), (lesion, empty))]
    means = CaseScores(columns_of(rows), "abcd").means()
    assert (means["dice"].value, means["dice"].cases, means["false_alarms"].value) == (0, 1, pytest.approx(1 / 3))


def test_intervals_cover_the_truth_when_patients_have_many_images():
    random, covered = np.random.default_rng(0), 0
    for _ in range(100):
        values = np.repeat(random.normal(0.7, 0.1, 8), 10) + random.normal(0, 0.02, 80)
        estimate = CaseScores({"dice": values}, np.repeat(np.arange(8), 10).astype(str)).estimates()["dice"]
        covered += estimate.low <= 0.7 <= estimate.high
    assert covered >= 90


def test_no_false_alarm_is_not_certainty():
    estimate = CaseScores({"false_alarms": np.zeros(20)}, list(map(str, range(20)))).estimates()["false_alarms"]
    assert estimate.high == pytest.approx(stats.binomtest(0, 20).proportion_ci(method="wilson").high, abs=1e-3)


def test_figures_on_too_few_cases_are_withheld():
    scores = CaseScores(columns_of([{"dice": 0.5}] * 5 + [{"false_alarms": 1}] * 4), "abcdefghi")
    assert list(scores.estimates(5)) == list(scores.means(5)) == list(scores.gain_over(scores.values, 5)) == ["dice"]


def test_sites_count_equally_in_dice_and_by_cases_in_false_alarms():
    sites = [dict.fromkeys(("dice", "false_alarms"), Estimate(value=v, cases=n)) for v, n in ((1, 1), (0, 99))]
    assert {
        name: e.value
        for name, e in catalogue_of("segmentation", Target(classes=("lesion",))).across_sites(sites).items()
    } == {
        "dice": 0.5,
        "false_alarms": 0.01,
    }


def test_the_verdict_follows_the_paired_interval():
    base, groups = np.random.default_rng(0).uniform(0.2, 0.9, 30), list(map(str, range(30)))
    changes = (0.02, -0.02, np.resize([0.05, -0.05], 30))
    gains = [CaseScores({"dice": base + c}, groups).gain_over({"dice": base})["dice"] for c in changes]
    assert list(map(verdict, gains)) == ["better", "worse", "no clear difference"]


def test_ms_ssim_matches_torchmetrics():
    torch.manual_seed(0)
    first = torch.rand(2, 1, 704, 704)
    second = (first + 0.3 * torch.rand_like(first)).clamp(0, 1)
    expected = multiscale_structural_similarity_index_measure(first, second, data_range=1.0, reduction="none")
    torch.testing.assert_close(ms_ssim(first, second), expected, atol=2e-3, rtol=0)


def test_paper_1s_loss_is_near_zero_when_right_and_has_a_slope_when_wrong():
    masks = torch.zeros(2, 1, 32, 32)
    masks[..., 8:24, 8:24] = 1
    wrong = (10 - 20 * masks).requires_grad_()
    focal_ssim_iou(wrong, masks, each_image=True).backward()
    assert focal_ssim_iou(20 * masks - 10, masks, each_image=True) < 0.01
    assert wrong.grad.isfinite().all() and wrong.grad.any()


def test_gmm_finds_the_levels():
    random = np.random.default_rng(0)
    two = random.normal(np.repeat([0.05, 0.65], [9000, 1000]), 0.01).astype(np.float32)
    levels = np.repeat(np.arange(5), 2000)
    assert gmm_threshold(two) == pytest.approx(0.35, abs=0.01)
    assert np.array_equal(gmm_saliency(random.normal(0.1 + levels / 5, 0.01).astype(np.float32)), levels)
    assert gmm_threshold(np.zeros((8, 8), np.float32)) == 0.5
