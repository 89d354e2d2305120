from collections import Counter
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedscan.config.sections import SplitShares
from fedscan.data.assign import summarise_group
from fedscan.data.case import SPLITS
from fedscan.data.split import Group, deal_groups, split_groups

labels = st.lists(st.sampled_from(["normal", "benign", "malignant"]), min_size=1, max_size=30)


def split_freely(groups, **shares):
    return split_groups(groups, [SPLITS] * len(groups), SplitShares(**shares))


def groups_of(label_lists):
    return [Group(fingerprint=str(index), labels=Counter(names)) for index, names in enumerate(label_lists)]


@given(st.lists(labels, min_size=3, max_size=40), st.integers(0, 9))
def test_no_split_is_empty_and_the_order_of_files_does_not_matter(label_lists, seed):
    groups = groups_of(label_lists)
    splits = split_freely(groups, validation=0.15, test=0.15, seed=seed)
    assert set(splits) == {"train", "validation", "test"}
    assert split_freely(groups[::-1], validation=0.15, test=0.15, seed=seed) == splits[::-1]


@given(st.integers(20, 200), st.integers(20, 200), st.integers(0, 9))
def test_each_label_is_split_in_proportion(benign, malignant, seed):
    names = ["benign"] * benign + ["malignant"] * malignant
    counts = Counter(
        zip(names, split_freely(groups_of([n] for n in names), validation=0.1, test=0.2, seed=seed), strict=True)
    )
    assert abs(counts["benign", "test"] - 0.2 * benign) <= 1
    assert abs(counts["malignant", "validation"] - 0.1 * malignant) <= 1


@given(st.integers(2, 10), st.integers(0, 9))
def test_dealing_is_even_or_skewed_and_leaves_no_site_short(sites, seed):
    groups = groups_of([[name] for name in "abc" * 200])

    def table(skew):
        dealt = deal_groups(groups, sites=sites, skew=skew, seed=seed, at_least=3)
        return np.array([np.bincount(dealt[label::3], minlength=sites) for label in range(3)])

    assert np.ptp(table(0)) <= 1
    assert np.ptp(table(0.9)) > 50 and table(0.9).sum(axis=0).min() >= 3


def test_rare_combinations_of_labels_are_dealt_evenly():
    flags = np.random.default_rng(0).random((400, 14)) < 0.2
    kinds = ["|".join(map(str, np.flatnonzero(row))) for row in flags]
    groups = [summarise_group([SimpleNamespace(kind=kind, fingerprint=f"{n:064x}")]) for n, kind in enumerate(kinds)]
    sizes = np.bincount(deal_groups(groups, sites=2, skew=0, seed=0, at_least=3))
    assert abs(sizes[0] - sizes[1]) < 20
