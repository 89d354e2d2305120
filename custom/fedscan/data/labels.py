"""Applies the study's and the site's choices to a listing: label names, ignored labels and excluded patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fedscan.config.cohort import Cohort
from fedscan.config.site import Dataset
from fedscan.config.study import IGNORE, NORMAL
from fedscan.data.case import LESION_LABELS, Case, DataIssue, gravest
from fedscan.data.split_names import words_in
from fedscan.errors import DataError, suggest

NO_FINDING = "no finding"
_NO_LABEL = {NO_FINDING, "no findings", "none", NORMAL}  # Where a case can have several, these say that it has none.


@dataclass(frozen=True, slots=True)
class LabelNames:
    """How a site and a study name labels and structures. The site's names apply first, then the study's."""

    dataset: Dataset
    cohort: Cohort

    def rename(self, label: str) -> str:
        label = self.dataset.label_map.get(label, label)
        return self.cohort.label_map.get(label, label)

    @property
    def unannotated(self) -> list[str]:
        return sorted(set(map(self.rename, self.dataset.unannotated)))

    def relabelled(self, cases: Sequence[Case]) -> Iterator[Case | DataIssue]:
        has_several = any(len(case.labels) > 1 for case in cases)
        results = [self._with_several(case) if has_several else self._with_one(case) for case in cases]
        known = set(self.cohort.labels)
        if self.cohort.labels_may_name_structures and not any(
            isinstance(case, Case) and not case.regions and case.labels & known - {NORMAL} for case in results
        ):
            known = set()
        allowed = known | {self.cohort.background, NO_FINDING} | (_NO_LABEL if has_several else set())
        for case in results:
            if known and isinstance(case, Case) and (unknown := sorted(case.labels - allowed)):
                raise DataError(
                    f"{case.image}: its label '{unknown[0]}' is not one of the study's. {suggest(unknown[0], known)} "
                    f"Under label_map, in the study or the site file, map it to one of them or to '{IGNORE}'."
                )
            yield case

    def _with_several(self, case: Case) -> Case:
        """Ignoring a label leaves the case its others."""
        labels = frozenset(map(self.rename, case.labels)) - {IGNORE}
        return replace(case, labels=labels or frozenset([NO_FINDING] if case.labels else []), window=self.cohort.window)

    def _with_one(self, case: Case) -> Case | DataIssue:
        cohort, rename = self.cohort, self.rename
        is_asked_for = case.subtype in (*cohort.labels, *self.dataset.label_map, *cohort.label_map)
        label = rename(case.subtype if is_asked_for else case.label)
        regions = tuple(
            replace(item, label=rename(item.label)) for item in case.regions if rename(item.label) != IGNORE
        )
        if regions and not is_asked_for and case.label == gravest(region.label for region in case.regions):
            label = gravest(region.label for region in regions)  # It was the regions' label, so it follows theirs.
        if label == IGNORE or (case.regions and not regions and not case.masks):
            return DataIssue(file=case.image, cause="has a label that is mapped to ignore", fix="Nothing needs doing.")
        label_map = case.label_map
        if label_map and case.label in LESION_LABELS:
            label_map = label_map._replace(colours_are_one_class=True)
        return case.with_label(label, regions=regions, label_map=label_map, window=cohort.window)


def plain_id(text: str) -> str:
    """An id as it survives a spreadsheet, which drops leading zeros."""
    text = text.strip().casefold()
    text = text.removesuffix(".0") if text.replace(".", "", 1).isdecimal() else text
    return text.lstrip("0") or text[:1]


def patient_key(patient: str) -> str:
    """Equal for `P-007`, `p7` and `P 07`."""
    return " ".join(map(plain_id, words_in(plain_id(patient)))) or patient


class Exclusions:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._listed = {patient_key(patient): patient for patient in dataset.exclude_patients}
        self._found: set[str] = set()

    def apply(self, case: Case) -> Case | DataIssue:
        if not self._listed or (patient := patient_key(case.patient)) not in self._listed:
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
