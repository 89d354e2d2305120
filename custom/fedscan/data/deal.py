"""Deals one dataset out to made-up sites, a whole patient at a time."""

from collections import defaultdict
from dataclasses import replace

from fedscan.data.assign import summarise_group
from fedscan.data.case import SPLITS, Case
from fedscan.data.split import deal_groups
from fedscan.data.survey import Survey
from fedscan.errors import DataError


def deal(survey: Survey, *, sites: int, skew: float, seed: int, keep_splits: bool) -> list[list[Case]]:
    groups = defaultdict(list)
    for item in survey.usable:
        groups[item.case.group].append(item)
    if len(groups) < sites * len(SPLITS):
        raise DataError(f"it has {len(groups)} patients or groups, and each site needs {len(SPLITS)}. Use fewer sites.")
    summaries = [summarise_group(members) for members in groups.values()]
    hands: list[list[Case]] = [[] for _ in range(sites)]
    for members, site in zip(
        groups.values(), deal_groups(summaries, sites=sites, skew=skew, seed=seed, at_least=len(SPLITS)), strict=True
    ):
        hands[site] += [item.case if keep_splits else replace(item.case, split=None) for item in members]
    return hands
