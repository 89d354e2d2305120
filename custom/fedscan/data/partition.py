"""Deals one dataset out to made-up sites, a whole patient at a time."""

from collections import defaultdict
from dataclasses import replace

from fedscan.config.sections import SplitShares
from fedscan.data.assign import summarise_group
from fedscan.data.case import SPLITS, Case
from fedscan.data.index import DatasetIndex
from fedscan.data.split import deal_groups, split_groups
from fedscan.errors import DataError


def partition(
    index: DatasetIndex, *, sites: int, skew: float, shares: SplitShares, keep_splits: bool
) -> list[list[Case]]:
    """Each site's cases. Unless the data came with splits, each site gets its own, so that none lacks one."""
    by_group = defaultdict(list)
    for item in index.usable:
        by_group[item.case.group].append(item)
    if len(groups := list(by_group.values())) < sites * len(SPLITS):
        raise DataError(f"it has {len(groups)} patients or groups, and each site needs {len(SPLITS)}. Use fewer sites.")
    owners = deal_groups(
        list(map(summarise_group, groups)), sites=sites, skew=skew, seed=shares.seed, at_least=len(SPLITS)
    )
    parts = []
    for site in range(sites):
        own = [members for members, owner in zip(groups, owners, strict=True) if owner == site]
        open_to = [[members[0].case.split or "train"] if keep_splits else SPLITS for members in own]
        splits = split_groups(list(map(summarise_group, own)), open_to, shares)
        parts.append(
            [replace(item.case, split=split) for members, split in zip(own, splits, strict=True) for item in members]
        )
    return parts
