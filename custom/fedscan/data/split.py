"""Shares out whole groups, keeping the mix of labels: among splits, or among made-up sites."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import SPLITS, Split


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    fingerprint: str  # From the pixels, so that moving or renaming files changes no split.
    labels: Counter[str]


def split_groups(groups: Sequence[Group], *, validation: float, test: float, seed: int) -> list[Split]:
    shares = np.array([1 - validation - test, validation, test][: 3 if test else 2])
    return [SPLITS[part] for part in _share_out(groups, dict.fromkeys(_labels(groups), shares), seed)]


def deal_groups(groups: Sequence[Group], *, sites: int, skew: float, seed: int, at_least: int) -> list[int]:
    """Each group's site. A skew of 0 is even; nearer 1, each label gathers at a few sites."""
    random = np.random.default_rng(seed)
    even = np.full(sites, 1 / sites)
    shares = {label: random.dirichlet(np.full(sites, (1 - skew) / skew)) if skew else even for label in _labels(groups)}
    return _share_out(groups, shares, seed, at_least)


def _labels(groups: Sequence[Group]) -> list[str]:
    return sorted({label for group in groups for label in group.labels})


def _share_out(
    groups: Sequence[Group], shares: dict[str, NDArray[np.float64]], seed: int, at_least: int = 1
) -> list[int]:
    if not groups:
        return []
    counts = np.array([[group.labels[label] for label in shares] for group in groups], float)
    wanted = np.stack(list(shares.values()), axis=1).clip(1e-9) * counts.sum(axis=0)
    held = np.zeros_like(wanted)
    members: list[list[int]] = [[] for _ in wanted]
    for index in sorted(range(len(groups)), key=lambda index: _ticket(groups[index], seed)):
        # The part where this group adds least to the chi-squared distance from the wanted counts.
        part = int(((held + counts[index] / 2) / wanted @ counts[index]).argmin())
        held[part] += counts[index]
        members[part].append(index)
    for needy in members:
        while len(needy) < at_least and len(richest := max(members, key=len)) > at_least:
            needy.append(richest.pop())
    part_of = {index: part for part, indices in enumerate(members) for index in indices}
    return [part_of[index] for index in range(len(groups))]


def _ticket(group: Group, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}:{group.fingerprint}".encode()).digest()
