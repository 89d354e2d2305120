from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedscan.config.sections import SplitShares
from fedscan.data.balancing import class_weights, draw_epoch, smote
from fedscan.data.patches import patch_around, patch_of_tissue
from fedscan.data.regions import Box
from fedscan.data.split import Group, split_by_fold

LABELS = np.repeat([0, 1, 3], [60, 20, 2])


@pytest.mark.parametrize(
    ("balance", "counts"), [("none", [60, 20, 2]), ("oversample", [60, 60, 10]), ("undersample", [8, 8, 2])]
)
def test_an_epoch_has_the_mix_that_was_asked_for(balance, counts):
    drawn = draw_epoch(LABELS, balance, 8, np.random.default_rng(0))
    assert np.unique(LABELS[drawn], return_counts=True)[1].tolist() == counts


def test_smote_fills_each_rare_class_from_within_itself():
    labels = np.r_[LABELS, 4]
    features, made_up = smote(np.random.default_rng(0).random((83, 3)) + 10 * labels[:, None], labels, seed=0)
    assert Counter(made_up.tolist()) == {1: 40, 3: 58} and np.array_equal(features[:, 0] // 10, made_up)


def test_class_weights_even_out_the_classes_that_are_there():
    weights = class_weights(LABELS, 4)
    assert weights[LABELS].mean() == pytest.approx(1) and 60 * weights[0] == pytest.approx(20 * weights[1])


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 9)), min_size=2, max_size=60), st.integers(2, 6))
def test_cross_validation_tests_every_patient_exactly_once(patients, folds):
    groups = [Group(fingerprint=str(n), labels=Counter({label: size})) for n, (label, size) in enumerate(patients)]
    splits = [split_by_fold(groups, SplitShares(fold=(fold + 1, folds))) for fold in range(folds)]
    assert all(row.count("test") == 1 for row in zip(*splits, strict=True))
    assert all("train" in fold for fold in splits)


def test_patches_hold_their_lesion_and_stay_in_the_image():
    assert patch_around(Box(900, 10, 950, 60), 200, (2000, 1000)) == Box(800, 0, 1000, 200)
    assert patch_around(Box(100, 500, 600, 700), 200, (2000, 1000)) == Box(50, 300, 650, 900)
    film = np.zeros((2000, 1000), np.float32)
    film[:, :20], film[900:1300, 300:700] = 1, 0.6
    assert (film[patch_of_tissue(film, 200).slices] == np.float32(0.6)).mean() > 0.9
