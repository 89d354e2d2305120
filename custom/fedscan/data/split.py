"""Shares out whole groups, keeping the mix of labels: among splits, or among made-up sites."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedscan.config.sections import SplitShares
from fedscan.data.case import SPLITS, Split


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    fingerprint: str  # From the pixels, so that moving or renaming files changes no split.
    labels: Counter[str]


def split_groups(groups: Sequence[Group], open_to: Sequence[Sequence[Split]], wanted: SplitShares) -> list[Split]:
    """`open_to` holds the splits that each group may go to."""
    test = 1 / wanted.fold[1] if wanted.fold else wanted.test
    shares = dict.fromkeys(_labels(groups), np.array([1 - wanted.validation - test, wanted.validation, test]))
    allowed = np.array([[split in splits for split in SPLITS] for splits in open_to])
    return [SPLITS[part] for part in _share_out(groups, shares, allowed, wanted.seed, at_least=1)]


def split_by_fold(groups: Sequence[Group], wanted: SplitShares) -> list[Split]:
    """The fold is the test set, unless it holds a site's only patient. The rest is for training and validation."""
    assert wanted.fold
    number, folds = wanted.fold
    dealt = deal_groups(groups, sites=folds, skew=0, seed=wanted.seed, at_least=1)
    is_tested = [fold + 1 == number and len(groups) > 1 for fold in dealt]
    return split_groups(groups, [["test"] if tested else SPLITS[:2] for tested in is_tested], wanted)


def deal_groups(groups: Sequence[Group], *, sites: int, skew: float, seed: int, at_least: int) -> list[int]:
    """Each group's site. A skew of 0 is even; nearer 1, each label gathers at a few sites."""
    random = np.random.default_rng(seed)
    even = np.full(sites, 1 / sites)
    shares = {label: random.dirichlet(np.full(sites, (1 - skew) / skew)) if skew else even for label in _labels(groups)}
    return _share_out(groups, shares, np.ones((len(groups), sites), bool), seed, at_least)


def _labels(groups: Sequence[Group]) -> list[str]:
    return sorted({label for group in groups for label in group.labels})


def _share_out(
    groups: Sequence[Group],
    shares: dict[str, NDArray[np.float64]],
    allowed: NDArray[np.bool_],
    seed: int,
    at_least: int,
) -> list[int]:
    if not groups:
        return []
    counts = np.array([[group.labels[label] for label in shares] for group in groups], float)
    wanted = np.stack(list(shares.values()), axis=1).clip(1e-9) * counts.sum(axis=0)
    held = np.zeros_like(wanted)
    members: list[list[int]] = [[] for _ in wanted]
    has_choice = allowed.sum(axis=1) > 1
    for index in sorted(range(len(groups)), key=lambda index: (has_choice[index], _ticket(groups[index], seed))):
        # The part where this group adds least to the chi-squared distance from the wanted counts.
        part = int(np.where(allowed[index], (held + counts[index] / 2) / wanted @ counts[index], np.inf).argmin())
        held[part] += counts[index]
        members[part].append(index)
    for part, needy in enumerate(members):
        while len(needy) < at_least:
            richest = max(members, key=len)
            spare = len(richest) > at_least or (part == 0 and not needy)  # A lone patient is for training.
            if not (spare and (movable := [index for index in richest if allowed[index, part]])):
                break
            richest.remove(movable[-1])
            needy.append(movable[-1])
    part_of = {index: part for part, indices in enumerate(members) for index in indices}
    return [part_of[index] for index in range(len(groups))]


def _ticket(group: Group, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}:{group.fingerprint}".encode()).digest()
