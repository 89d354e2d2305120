"""What a site tells the coordinator about its data, with nothing that rests on too few cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from fedscan.artifacts.summary import ChannelSummary, DatasetSummary, Fingerprint, StructureSummary
from fedscan.config.study import IGNORE, Study
from fedscan.data.case import LESION_LABELS, NORMAL
from fedscan.data.decoding import CT, IndexedCase
from fedscan.data.index import DatasetIndex
from fedscan.data.label_maps import BINARY_VALUES, is_unnamed
from fedscan.errors import RunError

_NEARLY_ALL = 0.8  # A CT cropped to one organ shows no air, and so may not be known for one.
_DIGITS = 3


def summarise(index: DatasetIndex, study: Study, min_cases: int) -> DatasetSummary:
    training = index.of_split("train")
    fingerprint = _fingerprint(index, training, study, min_cases)
    summary = DatasetSummary(cases=index.split_sizes, left_out=index.left_out, fingerprint=fingerprint)
    have_ids = [case.has_patient_id for case in index.cases]
    summary.patient_ids = "all" if all(have_ids) else "some" if any(have_ids) else "none"
    if len(index.usable) < min_cases:
        return summary
    is_possible = {
        "classification": len({item.case.label for item in training} - {""}) > 1,
        "segmentation": any(item.case.is_marked for item in training),
    }
    summary.can_learn = [task for task in is_possible if is_possible[task]]
    counts = Counter(label for case in index.cases for label in case.labels or ["unlabelled"])
    # A label can be a folder's name, and that can be a patient's. So only names that the study knows leave.
    known = {*(study.labels or (NORMAL, *LESION_LABELS)), "unlabelled"}
    labels = Counter(label if label in known and counts[label] >= min_cases else "other" for label in counts.elements())
    summary.labels = {label: count for label, count in sorted(labels.items()) if count >= min_cases}
    if not fingerprint.is_volumes:
        shapes = [item.shape for item in index.usable]
        summary.heights, summary.widths = np.percentile(shapes, (10, 50, 90), axis=0).T.astype(int).tolist()
    summary.intensities = np.mean([item.histogram for item in index.usable], axis=0, dtype=float).round(3).tolist()
    return summary


def _fingerprint(index: DatasetIndex, training: Sequence[IndexedCase], study: Study, min_cases: int) -> Fingerprint:
    _refuse_mixtures(index.usable)
    first, rename, is_enough = training[0], index.names.rename, len(training) >= min_cases
    fingerprint = Fingerprint(
        is_volumes=first.case.is_volume,
        is_colour=2 * sum(item.is_colour for item in training) > len(training),
        channels=[_channel(training, number, min_cases) for number in range(len(first.channels))],
    )
    if is_enough:
        fingerprint.extent = _typical([np.multiply(item.shape, item.spacing_mm or 1) for item in training])
        fingerprint.spacing_mm = _typical([item.spacing_mm for item in training]) or None
    if study.cohort.labels_may_name_structures:
        fingerprint.structures = _structures(index, training, study, min_cases)
        shared = ({rename(name) for name in names} - {IGNORE} for item in index.usable for names in item.overlaps)
        chosen = set(study.labels) & set(fingerprint.structures) or set(fingerprint.structures)
        fingerprint.overlaps = any(len(names & chosen) > 1 for names in shared)
        fingerprint.unannotated = index.names.unannotated
    else:
        fingerprint.overlaps = any(len(case.labels & set(study.labels)) != 1 for case in index.cases if case.labels)
    return fingerprint


def _refuse_mixtures(items: Sequence[IndexedCase]) -> None:
    if len({item.case.is_volume for item in items}) > 1:
        raise RunError("its dataset mixes 2D images and volumes. Keep them apart, or set 'slices: true' in the study.")
    if len({tuple(image.name for image in item.case.images) + (len(item.channels),) for item in items}) > 1:  # noqa: RUF005
        raise RunError("its cases do not all have the same channels. Give every case the same ones, in one order.")


def _channel(items: Sequence[IndexedCase], number: int, min_cases: int) -> ChannelSummary:
    images, channels = items[0].case.images, [item.channels[number] for item in items]
    modalities = Counter(channel.modality for channel in channels)
    ranges = [channel.usual_range for channel in channels if channel.usual_range]
    low, high = np.mean(ranges or [(0, 0)], axis=0)
    return ChannelSummary(
        name=images[number].name if len(images) == len(items[0].channels) else "",
        is_ct=set(modalities) <= {CT, ""} and modalities[CT] >= _NEARLY_ALL * len(items),
        usual_range=(rounded(low), rounded(high)) if len(ranges) >= min_cases else None,
    )


def _structures(
    index: DatasetIndex, training: Sequence[IndexedCase], study: Study, min_cases: int
) -> dict[str, StructureSummary]:
    """Whoever outlines a case can type anything as a structure's name, so a rare name stays at the site."""
    rename, sizes, numbers = index.names.rename, defaultdict(list), defaultdict(list)
    declared = {item.name: item for each in training if each.case.label_map for item in each.case.label_map.structures}
    is_binary = all(
        item.structures.keys() <= BINARY_VALUES and len(item.structures) <= max(1, len(item.case.masks))
        for item in training
    )
    for item in training:
        for raw, (number, size) in item.structures.items():
            name = "1" if is_binary and rename(raw) == raw else rename(raw)
            sizes[name].append([float(size * np.prod(item.spacing_mm)) ** (1 / len(item.shape))])
            numbers[name].append(1 if is_binary else number)
    for raw, structure in declared.items():
        numbers[rename(raw)].append(structure.number)
    regions = any(len(item.values) > 1 for item in declared.values())
    known = {*study.labels, *map(rename, declared)}
    is_counted = {name: len(sizes[name]) >= min_cases for name in numbers}
    order = (
        [rename(raw) for raw in declared] if regions else sorted(numbers, key=lambda name: (min(numbers[name]), name))
    )
    return {
        name: StructureSummary(
            number=Counter(numbers[name]).most_common(1)[0][0],
            cases=len(sizes[name]) if is_counted[name] else 0,
            size=_typical(sizes[name])[0] if is_counted[name] else None,
            is_region=regions,
        )
        for name in order
        if name != IGNORE and (is_counted[name] or name in known or is_unnamed(name))
    }


def _typical(rows: Sequence[Sequence[float] | np.ndarray]) -> tuple[float, ...]:
    """Each column's geometric mean, less its extremes. A median would be one case's own figure."""
    cut = len(rows) // 10
    logs = np.sort(np.log(np.array(rows, float)), axis=0)[cut : len(rows) - cut]
    return tuple(map(rounded, np.exp(logs.mean(axis=0))))


def rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
