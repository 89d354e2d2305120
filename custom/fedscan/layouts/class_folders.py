"""A folder for each class, with or without train, val and test."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedscan.data.case import LESION_LABELS, NORMAL, Case, DataIssue
from fedscan.data.folder import FEWEST_PATIENT_FOLDERS, Folder
from fedscan.data.naming import CHANNEL_WORD, IMAGE_WORDS, named_channel
from fedscan.layouts._dicom_series import plain_cases
from fedscan.layouts._nobody import is_batch, is_nobody
from fedscan.layouts._patients import PATIENT_ID

PRECEDENCE = 6
_KNOWN = {NORMAL, *LESION_LABELS}


def recognises(folder: Folder) -> bool:
    patients = defaultdict(set)
    for image, names in _class_paths(folder).items():
        if names:
            patients[names[0]].add(_whose(image, names, folder))
    # An export of DICOM or of volumes has a folder for each patient, and those are no classes.
    is_export = bool(folder.dicom) or all(isinstance(one, str) for inside in patients.values() for one in inside)
    is_by_patient = is_export and all(len(inside) == 1 for inside in patients.values())
    are_batches = all(map(is_batch, patients))
    return bool(_KNOWN & set(patients)) or (len(patients) > 1 and not (is_by_patient or are_batches))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    cases, findings = plain_cases(folder)
    yield from labelled_by_folder(cases, folder)
    yield from findings


def labelled_by_folder(cases: Iterable[Case], folder: Folder) -> Iterator[Case | DataIssue]:
    paths = _class_paths(folder)
    for case in cases:
        if names := paths[case.image]:
            yield case.with_label(names[0])
        else:
            yield DataIssue(file=case.image, cause="is in no class folder", fix="Move it into one.")


def _whose(image: Path, folders: list[str], folder: Folder) -> str | Path:
    """Its patient if the header or a name such as `017/ct` or `017/017_t1` tells, and otherwise the image itself."""
    if image in folder.dicom:
        return folder.dicom[image].patient
    name, channel = named_channel(image)
    is_anonymous = channel in IMAGE_WORDS or CHANNEL_WORD.fullmatch(channel)
    is_its_folders = folder.is_volume_format(image) and is_anonymous and name.lower() in ("", folders[-1])
    return folders[-1] if is_its_folders else image


def _class_paths(folder: Folder) -> dict[Path, list[str]]:
    """Each image's folders from its class down, without splits, patients or the wrappers that archives add."""
    parents = {image: image.parent for image in folder.images}
    paths = {
        parent: [
            name for name in folder.folders_of(image) if not (folder.split_named(name) or PATIENT_ID.fullmatch(name))
        ]
        for parent, image in {parent: image for image, parent in parents.items()}.items()
    }
    while _lie_above_the_classes([names for names in paths.values() if names]):
        paths = {parent: names[1:] for parent, names in paths.items()}
    return {image: paths[parent] for image, parent in parents.items()}


def _lie_above_the_classes(paths: list[list[str]]) -> bool:
    """Whether the first folders are a wrapper, or patients, years or batches that each hold the same few classes."""
    tops, below = {names[0] for names in paths}, {names[1] for names in paths if len(names) > 1}
    if len(tops) < 2 or tops & _KNOWN:
        return len(tops) == 1 and not tops & _KNOWN
    if not all(len(names) > 1 for names in paths):
        return False
    are_words = len(below) > 1 and not any(is_nobody(name) or re.search(r"\d", name) for name in below)
    are_no_classes = all(map(is_nobody, tops)) or len(tops) >= max(FEWEST_PATIENT_FOLDERS, 2 * len(below))
    return any(_KNOWN.intersection(names[1:]) for names in paths) or (are_words and are_no_classes)
