"""A folder for each class, with or without train, val and test. A folder inside a class is one patient's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedscan.data.case import LESION_LABELS, NORMAL, Case, DataIssue
from fedscan.data.folder import Folder, split_named
from fedscan.data.naming import CHANNEL_WORD, IMAGE_WORDS, named_channel
from fedscan.layouts._dicom_series import plain_cases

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
    return bool(_KNOWN & set(patients)) or (len(patients) > 1 and not is_by_patient)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    cases, findings = plain_cases(folder)
    yield from labelled_by_folder(cases, folder)
    yield from findings


def labelled_by_folder(cases: Iterable[Case], folder: Folder) -> Iterator[Case | DataIssue]:
    paths, inner = _class_paths(folder), defaultdict(set)
    for label, *rest in filter(None, paths.values()):
        inner[label].update(rest[:1])
    for case in cases:
        match paths[case.image]:
            case []:
                yield DataIssue(file=case.image, cause="is in no class folder", fix="Move it into one.")
            case [label, patient, *_] if len(inner[label]) > 1:
                yield case.with_label(label, group=patient)
            case [label, *_]:
                yield case.with_label(label)


def _whose(image: Path, folders: list[str], folder: Folder) -> str | Path:
    """Its patient if the header or a name such as `017/ct` or `017/017_t1` tells, and otherwise the image itself."""
    if image in folder.dicom:
        return folder.dicom[image].patient
    name, channel = named_channel(image)
    is_anonymous = channel in IMAGE_WORDS or CHANNEL_WORD.fullmatch(channel)
    is_its_folders = folder.is_volume_format(image) and is_anonymous and name.lower() in ("", folders[-1])
    return folders[-1] if is_its_folders else image


def _class_paths(folder: Folder) -> dict[Path, list[str]]:
    """Each image's folders from its class down, without splits or the wrappers that archives add."""
    paths = {image: [name for name in folder.folders_of(image) if not split_named(name)] for image in folder.images}
    while len(tops := {names[0] for names in paths.values() if names}) == 1 and not tops & _KNOWN:
        paths = {image: names[1:] for image, names in paths.items()}
    return paths
