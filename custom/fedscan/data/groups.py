"""Joins cases that must stay together: one patient's, one scan's, and near-duplicates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fedscan.data.case import DataIssue
from fedscan.data.decoding import IndexedCase, about
from fedscan.data.duplicates import Pairs, connected, near_duplicates
from fedscan.data.labels import patient_key


class Links:
    """The ties between a dataset's cases."""

    def __init__(self, items: Sequence[IndexedCase]) -> None:
        self._items = items
        thumbnails = np.array([item.thumbnail for item in items])
        is_volume = np.array([item.case.is_volume for item in items], bool)
        has_patient = np.array([bool(item.case.patient) for item in items], bool)
        self._alike = near_duplicates(thumbnails, has_patient | is_volume, is_volume)

    def groups(self, among: Sequence[int]) -> list[list[int]]:
        """The indices of each group's cases, in order of first appearance."""
        pairs = []
        first_with: dict[tuple[int, str], int] = {}
        for index in among:
            item = self._items[index]
            for key in enumerate(
                (patient_key(item.case.patient), item.case.group.casefold(), item.series, item.fingerprint)
            ):
                if key[1]:
                    pairs.append((index, first_with.setdefault(key, index)))
        alike: Pairs = self._alike[np.isin(self._alike, among).all(axis=1)]
        group = connected(len(self._items), np.concatenate([np.array(pairs, np.intp).reshape(-1, 2), alike]))
        members = defaultdict(list)
        for index in among:
            members[group[index]].append(index)
        return list(members.values())

    def count_near_duplicates(self) -> int:
        """Images that have one, other than in their own scan."""
        return len({index for pair in self._alike.tolist() if not self._are_of_one_scan(*pair) for index in pair})

    def findings(self) -> Iterator[DataIssue]:
        """Exact copies, and look-alikes with different labels. They are kept, in one split."""
        first_with: dict[str, int] = {}
        copies = [(first_with.setdefault(item.fingerprint, index), index) for index, item in enumerate(self._items)]
        reported = set()
        for first, second in [pair for pair in copies if pair[0] != pair[1]] + self._alike.tolist():
            one, other = self._items[first], self._items[second]
            is_copy, labels = one.fingerprint == other.fingerprint, (other.case.label, one.case.label)
            is_conflict = (
                all(labels) and labels[0] != labels[1] and (is_copy or not self._are_of_one_scan(first, second))
            )
            if second not in reported and (is_copy or is_conflict):
                reported.add(second)
                cause = f"is {'an exact copy' if is_copy else 'a near-duplicate'} of an image"
                cause += " with a conflicting label" if is_conflict else " listed before it"
                detail = f"{one.case.image}" + (f"; {labels[0]} here, {labels[1]} there" if is_conflict else "")
                fix = "Check both labels." if is_conflict else "Remove one, or they count twice."
                yield about(
                    other.case, DataIssue(file=other.case.image, cause=cause, fix=fix, detail=detail, left_out=False)
                )

    def _are_of_one_scan(self, first: int, second: int) -> bool:
        return self._items[first].series == self._items[second].series != ""
