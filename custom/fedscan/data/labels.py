"""Applies the study's and the site's choices to a listing: label names, ignored labels and excluded patients."""

from dataclasses import replace

from fedscan.config.site import Dataset
from fedscan.config.study import IGNORE, NORMAL, Study
from fedscan.data.case import Case, DataIssue, gravest
from fedscan.errors import DataError, suggest


def relabelled(case: Case, dataset: Dataset, study: Study) -> Case | DataIssue:
    """The site's names apply first, then the study's."""

    def mapped(label: str) -> str:
        label = dataset.label_map.get(label, label)
        return study.label_map.get(label, label)

    is_asked_for = case.subtype in (*study.labels, *dataset.label_map, *study.label_map)
    label = mapped(case.subtype if is_asked_for else case.label)
    regions = tuple(
        replace(region, label=mapped(region.label)) for region in case.regions if mapped(region.label) != IGNORE
    )
    if regions and not is_asked_for and case.label == gravest(region.label for region in case.regions):
        label = gravest(region.label for region in regions)  # It was the regions' label, so it follows theirs.
    if label == IGNORE or (case.regions and not regions and not case.masks):
        return DataIssue(file=case.image, cause="has a label that is mapped to ignore", fix="Nothing needs doing.")
    is_background = label == NORMAL and study.task == "detection"
    if study.labels and label and label not in study.labels and not is_background:
        raise DataError(
            f"{case.image}: its label '{label}' is not one of the study's. {suggest(label, study.labels)} "
            f"Under label_map, in the study or the site file, map it to one of them or to '{IGNORE}'."
        )
    return case.with_label(label, regions=regions, window=study.window)


def plain_id(text: str) -> str:
    """An id as it survives a spreadsheet, which drops leading zeros."""
    return text.strip().casefold().lstrip("0") or text.strip()


class Exclusions:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._listed = {plain_id(patient): patient for patient in dataset.exclude_patients}
        self._found: set[str] = set()

    def apply(self, case: Case) -> Case | DataIssue:
        if (patient := plain_id(case.patient)) not in self._listed:
            return case
        self._found.add(patient)
        return DataIssue(file=case.image, cause="its patient is excluded", fix="Nothing needs doing.")

    def refuse_unmatched(self) -> None:
        """A mistyped id would leave in a patient who has opted out."""
        for patient in (patient for plain, patient in self._listed.items() if plain not in self._found):
            raise DataError(
                f"{self._dataset.path}: has no patient '{patient}', whom exclude_patients lists. Write the id as "
                "'fedscan check --manifest' does, or take it off the list if that patient's files are gone."
            )
