"""Finds the images that several simulated sites hold, and keeps each on one side of the split."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedscan.artifacts.shared_images import SharedImages
from fedscan.data.assign import earliest
from fedscan.data.case import DataIssue
from fedscan.data.duplicates import connected, near_duplicates
from fedscan.data.index import DatasetIndex


def shared_images(indexes: Mapping[str, DatasetIndex]) -> dict[str, SharedImages]:
    """A split that was supplied or trained on comes first, and then the first site's."""
    sites = [site for site, index in indexes.items() for _ in index.usable]
    items = [item for index in indexes.values() for item in index.usable]
    thumbnails, is_volume = np.array([item.thumbnail for item in items]), [item.case.is_volume for item in items]
    alike = near_duplicates(thumbnails, np.ones(len(items), bool), np.array(is_volume, bool)).tolist()
    first: dict[object, int] = {}
    alike += [(first.setdefault(item.fingerprint, number), number) for number, item in enumerate(items)]
    shared: dict[str, SharedImages] = defaultdict(SharedImages)
    for one, other in (ends for pair in alike if sites[pair[0]] != sites[pair[1]] for ends in (pair, pair[::-1])):
        shared[sites[one]].copies[items[one].fingerprint] = items[other].case.image
    if not shared:
        return {}
    grouped = [(first.setdefault((sites[n], item.case.group), n), n) for n, item in enumerate(items)]
    members, fixed = defaultdict(list), {site: index.fixed() for site, index in indexes.items()}
    for number, group in enumerate(connected(len(items), np.array(alike + grouped))):
        members[group].append(number)
    for numbers in members.values():
        split = earliest(items[n].case.split for n in numbers if items[n].fingerprint in fixed[sites[n]])
        split = split or items[numbers[0]].case.split
        for number in (number for number in numbers if items[number].case.split != split):
            assert split
            shared[sites[number]].splits[items[number].fingerprint] = split
    return dict(shared)


def with_shared(index: DatasetIndex, shared: SharedImages, *, may_move: bool) -> DatasetIndex:
    cause, fix = "is at another site too, and has one split at both", "Remove one, or it counts twice."
    named = [
        DataIssue(file=item.case.image, cause=cause, fix=fix, detail=str(other), left_out=False)
        for item in index.usable
        if (other := shared.copies.get(item.fingerprint))
    ]
    return replace(index.moved(shared.splits) if may_move else index, findings=index.findings + named)
