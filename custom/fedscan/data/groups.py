"""Joins cases that must stay together: those of one patient, and near-duplicates."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from fedscan.data.case import Case
from fedscan.data.images import Pixels

_ALIKE = 0.6
_COPY = 0.97  # Different patients' X-rays can be very alike, so only a copy overrules their ids.
_BLOCK = 512


def thumbnail(image: Pixels) -> Pixels:
    """A unit vector of the image's coarse texture. Two of them multiply to a correlation."""
    small = cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA)
    texture = (small - cv2.GaussianBlur(small, (0, 0), 4)).ravel()
    texture -= texture.mean()
    return (texture / (np.linalg.norm(texture) or 1)).astype(np.float32)


def find_groups(cases: Sequence[Case], thumbnails: NDArray[np.float32]) -> list[list[int]]:
    """The indices of each group's cases, in order of first appearance."""
    groups = DisjointSet(range(len(cases)))
    first_with: dict[tuple[str, str], int] = {}
    for index, case in enumerate(cases):
        for key in (("patient", case.patient.casefold()), ("group", case.group.casefold())):
            if key[1]:
                groups.merge(index, first_with.setdefault(key, index))
    has_patient = np.array([bool(case.patient) for case in cases])
    for start in range(0, len(cases), _BLOCK):
        block = slice(start, start + _BLOCK)
        similarity = thumbnails[block] @ thumbnails[start:].T
        needed = np.where(has_patient[block, None] & has_patient[start:], _COPY, _ALIKE)
        for first, second in (np.argwhere(np.triu(similarity > needed, 1)) + start).tolist():
            groups.merge(first, second)
    return sorted(sorted(members) for members in groups.subsets())
