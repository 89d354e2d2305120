"""Finds whose each case is, in its folders and its name, where no table or header says."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TypeGuard

from fedscan.config.answers import NONE
from fedscan.data.case import LESION_LABELS, NORMAL, Case, DataIssue, open_question
from fedscan.data.folder import FEWEST_PATIENT_FOLDERS, Folder
from fedscan.data.images import stem_of
from fedscan.data.labels import patient_key
from fedscan.layouts._name_groups import groups_by_name
from fedscan.layouts._nobody import is_nobody

Listing = list[Case | DataIssue]

PATIENT_ID = re.compile(
    r"(?<![a-z0-9])(?:patient|pat|pt|pid|p|subject|subj|sub|case|mrn|person)[-_ ]?(?:id|no)?[-_ ]?[0-9]+(?![0-9])", re.I
)
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-z]+", re.I)
_MOST_FOR_A_PATIENT = 20  # Images in a folder, where there are too few folders to tell by their number.
_MOST_VOLUMES_FOR_A_PATIENT = 4
_MORE_THAN_SUBTYPES = 5
_NEARLY_ALL = 0.9


def with_patients(listing: Listing, folder: Folder) -> Listing:
    unknown = [item for item in listing if _is_unknown(item)]
    if len(unknown) < 2 or folder.answers.patient_folder == NONE:
        return listing
    folders, cases = _folders_of(unknown, folder), {case.source: case for case in unknown}
    # A study's UID is no name, and files such as IM0001 would tie all the studies together.
    are_studies = any(case.patient for case in unknown) and bool(folder.headers_of(case.image for case in unknown))
    stems = {file: "" if are_studies else case.patient.rpartition("/")[2] for file, case in cases.items()}
    stems = {file: name or stem_of(file) for file, name in stems.items()}
    sources = {file: match[1] for file, stem in stems.items() if (match := _ROBOFLOW.fullmatch(stem))}
    stems |= sources
    patients, issues = {} if folder.answers.patient_folder else _by_id(unknown, folders, stems), list[DataIssue]()
    if not patients:
        most = _MOST_VOLUMES_FOR_A_PATIENT if unknown[0].is_volume else _MOST_FOR_A_PATIENT
        patients, issues = _by_folder(folders, folder, most)
        # Above cases that have names of their own, large folders are hospitals.
        are_named = all(case.patient for case in unknown) and not (are_studies or folder.answers.patient_folder)
        if are_named and most * len(set(patients.values())) < len(cases):
            patients, issues = {}, []
    groups = _namesakes(patients, cases) if patients or are_studies else groups_by_name(cases, stems)
    if patients or groups:
        cause = "the patient is taken from each path" if patients else "images whose names share a part stay together"
        file, name = next(iter((patients or groups).items()))
        fix = f"If that is wrong, add a table of patients, or answer 'patient_folder: {NONE}'."
        issues.append(DataIssue(file=file, cause=cause, fix=fix, detail=name, left_out=False))
    if not (groups := sources | groups) and not patients:
        return listing + issues

    def placed(case: Case) -> Case:
        if patient := patients.get(case.source):
            return replace(case, patient=patient, patient_assumed=False, group=groups.get(case.source, case.patient))
        return replace(case, group=groups.get(case.source, ""))

    return [placed(item) if _is_unknown(item) else item for item in listing] + issues


def _is_unknown(item: Case | DataIssue) -> TypeGuard[Case]:
    return isinstance(item, Case) and not (item.has_patient_id or item.group)


def _folders_of(cases: Sequence[Case], folder: Folder) -> dict[Path, tuple[str, ...]]:
    """Below what all of them share, and without those that name a split, a class or nobody."""
    labels = {label for case in cases for label in case.labels} | {NORMAL, *LESION_LABELS}
    parents = {case.source: case.source.parent for case in cases}
    distinct = set(parents.values())
    start = len(Path(os.path.commonpath(distinct)).parts)
    names = {name for parent in distinct for name in parent.parts[start:]}
    others = {name for name in names if name.lower() in labels or folder.split_named(name)}
    nobody = {name for name in names - others if is_nobody(name.lower())}
    # Among folders numbered from 1900 to 2100, 2019 is no year.
    for level in zip_longest(*(parent.parts[start:] for parent in distinct), fillvalue=""):
        numbers = set(filter(str.isdecimal, level))
        nobody -= numbers if len(numbers - nobody) > len(numbers & nobody) or len(numbers) > 40 else set()
    kept = {
        path: tuple(name for name in path.parts[start:] if name not in others and name not in nobody)
        for path in distinct
    }
    return {file: kept[parent] for file, parent in parents.items()}


def _by_id(cases: Sequence[Case], folders: Mapping[Path, Sequence[str]], stems: Mapping[Path, str]) -> dict[Path, str]:
    """Such as `patient07` or `P007`. Ids that never repeat, or only once in each class, just number the images."""
    found = {}
    for file, names in folders.items():
        if match := PATIENT_ID.search("/".join((*names, stems[file]))):
            found[file] = match[0]
    labels = {case.source: case.labels for case in cases}
    uses = Counter((patient_key(patient), labels[file]) for file, patient in found.items())
    is_plain = len(found) >= _NEARLY_ALL * len(folders) and len(set(found.values())) > 1
    return found if is_plain and max(uses.values()) > 1 else {}


def _by_folder(
    folders: Mapping[Path, tuple[str, ...]], folder: Folder, most: int
) -> tuple[dict[Path, str], list[DataIssue]]:
    chosen = int(folder.answers.patient_folder or 0)
    for level in [chosen] if chosen else range(1, max(map(len, folders.values())) + 1):
        paths = {file: names[:level] for file, names in folders.items() if len(names) >= level}
        sizes = Counter(paths.values())
        has_digits = all(re.search(r"\d", path[-1]) for path in sizes)
        if not chosen and (len(sizes) < (2 if len(paths) == len(folders) else 3) or len(sizes) == len(paths)):
            continue
        is_small = len(paths) <= most * len(sizes) and (has_digits or len(sizes) > 2)
        if chosen or is_small or len(sizes) >= FEWEST_PATIENT_FOLDERS:
            uses = Counter(path[-1].casefold() for path in sizes)
            return {
                file: path[-1] if uses[path[-1].casefold()] == 1 else "/".join(path) for file, path in paths.items()
            }, []
        if (has_digits or len(sizes) >= _MORE_THAN_SUBTYPES) and all(len(names) <= level for names in folders.values()):
            cause, fix = "a few folders may each be one patient's", f"If they are not, write {NONE}."
            detail = ", ".join(path[-1] for path in sizes)
            return {}, [open_question(next(iter(paths)), cause, f"patient_folder: {level}", fix, detail)]
    if len(tops := {names[0]: file for file, names in folders.items() if names}) < 2 or len(tops) > len(folders) / 2:
        return {}, []
    cause = "folders are taken for neither patients nor classes"
    fix = "If each is one patient's, answer 'patient_folder: 1'."
    return {}, [DataIssue(file=min(tops.values()), cause=cause, fix=fix, detail=", ".join(tops), left_out=False)]


def _namesakes(patients: Mapping[Path, str], cases: Mapping[Path, Case]) -> dict[Path, str]:
    """`north/17` and `south/17` may be two patients or one."""
    return {file: f"{cases[file].split}/{path.rpartition('/')[2]}" for file, path in patients.items() if "/" in path}
