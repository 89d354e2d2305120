"""What a site tells the coordinator about its data, with nothing that rests on too few cases."""

from collections import Counter

import numpy as np

from fedscan.artifacts.results import DatasetSummary
from fedscan.config.study import Study
from fedscan.data.case import LESION_LABELS, NORMAL
from fedscan.data.index import DatasetIndex


def take_census(survey: DatasetIndex, study: Study, min_cases: int) -> DatasetSummary:
    census = DatasetSummary(cases=survey.split_sizes, left_out=survey.left_out)
    if len(survey.usable) < min_cases:
        return census
    training = [item.case for item in survey.of_split("train")]
    is_possible = {
        "classification": len({case.label for case in training} - {""}) > 1,
        "segmentation": any(case.is_marked for case in training),
    }
    census.can_learn = [task for task in is_possible if is_possible[task]]
    counts = Counter(case.label or "unlabelled" for case in survey.cases)
    # A label can be a folder's name, and that can be a patient's. So only names that the study knows leave.
    known = {*(study.labels or (NORMAL, *LESION_LABELS)), "unlabelled"}
    labels = Counter(label if label in known and counts[label] >= min_cases else "other" for label in counts.elements())
    census.labels = {label: count for label, count in sorted(labels.items()) if count >= min_cases}
    census.heights, census.widths = (
        np.percentile([item.shape for item in survey.usable], (10, 50, 90), axis=0).T.astype(int).tolist()
    )
    census.intensities = np.mean([item.histogram for item in survey.usable], axis=0, dtype=float).round(3).tolist()
    return census
