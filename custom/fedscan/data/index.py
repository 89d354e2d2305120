"""A dataset as a study sees it: what is usable, what is wrong, and which split each case belongs to."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fedscan.config.answers import answers_file
from fedscan.config.cohort import Cohort
from fedscan.config.site import Dataset
from fedscan.config.study import IGNORE
from fedscan.config.target import Target
from fedscan.data.assign import assign_splits, in_kept_splits
from fedscan.data.cache import Cache
from fedscan.data.case import SPLITS, Case, DataIssue, Split, UnusableFile
from fedscan.data.decoding import IndexedCase, about
from fedscan.data.groups import Links
from fedscan.data.label_maps import class_table
from fedscan.data.labels import Exclusions, LabelNames
from fedscan.data.mask_conventions import decode_by_convention
from fedscan.data.split_memory import SplitMemory
from fedscan.errors import DataError


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetIndex:
    """One dataset's usable cases, each with its group and split, and what is wrong with the rest."""

    usable: list[IndexedCase]
    findings: list[DataIssue]
    near_duplicates: int
    cache: Cache
    names: LabelNames
    memory: SplitMemory
    assigned: list[IndexedCase]  # Those too that this study's task cannot use.
    supplied: set[str]  # The fingerprints of the cases that came with a split.

    @property
    def questions(self) -> list[DataIssue]:
        return [issue for issue in self.findings if issue.answer]

    def fixed(self) -> set[str]:
        """The fingerprints of the cases whose split is supplied or pinned."""
        return {item.fingerprint for item in self.usable if self.memory.of_image_or_patient(item)} | self.supplied

    def settled(self) -> Self:
        if self.questions:
            raise OpenQuestions(self.questions, self.names.dataset.path)
        return self

    def moved(self, splits: Mapping[str, Split]) -> Self:
        """With those fingerprints' cases in other splits."""

        def place(item: IndexedCase) -> IndexedCase:
            split = splits.get(item.fingerprint)
            return replace(item, case=replace(item.case, split=split)) if split else item

        return replace(self, usable=list(map(place, self.usable)), assigned=list(map(place, self.assigned)))

    def pin(self) -> None:
        """Training does this, so that no later run moves these cases. Cross-validation's folds pin nothing."""
        if not self.names.cohort.split.fold:
            self.memory.pin(self.assigned)

    @property
    def cases(self) -> list[Case]:
        return [item.case for item in self.usable]

    @property
    def left_out(self) -> Counter[str]:
        """By cause."""
        return Counter(issue.cause for issue in self.findings if issue.left_out)

    @property
    def split_sizes(self) -> dict[str, int]:
        return {split: len(self.of_split(split)) for split in SPLITS}

    def of_split(self, split: Split) -> list[IndexedCase]:
        return [item for item in self.usable if item.case.split == split]

    def structures_outside(self, target: Target) -> list[DataIssue]:
        """Each structure that the masks hold and that is none of a segmenter's classes, with a case that has it."""
        examples = {name: item.case for item in reversed(self.usable) for name in item.structures}
        cause = "its mask holds a structure that is none of the classes, and so counts as background"
        fix = "List it under 'labels', or map it onto a class under 'label_map'."
        return [
            DataIssue(file=case.image, cause=cause, fix=fix, detail=name, left_out=False)
            for name, case in sorted(examples.items())
            if target.numbers and self.names.rename(name) != IGNORE
            if not class_table({1: frozenset([name])}, target, self.names.rename).any()
        ]

    def suited_to(self, require: Callable[[IndexedCase], None]) -> Self:
        """Without the cases for which `require` raises. It comes after the split, so all tasks split alike."""
        usable, findings = [], list(self.findings)
        for item in self.usable:
            try:
                require(item)
                usable.append(item)
            except UnusableFile as error:
                findings.append(about(item.case, error.issue))
        return replace(self, usable=usable, findings=findings)


class OpenQuestions(DataError):
    """Stops a run on a dataset whose files leave something unsettled."""

    def __init__(self, questions: Sequence[DataIssue], data: Path) -> None:
        self.questions = questions
        lines = "".join(f"\n{question}" for question in questions)
        super().__init__(f"{data}: has an open question. {where_to_answer(data)}{lines}")


def where_to_answer(data: Path) -> str:
    return f"Answers go in {answers_file(data)}, or under the dataset in a site file."


def build_index(
    listing: Iterable[Case | DataIssue], dataset: Dataset, cohort: Cohort, kept: Mapping[str, Split] | None = None
) -> DatasetIndex:
    """`kept` has the splits of a run that is under way, by fingerprint."""
    findings: list[DataIssue] = []

    def sifted[Good](results: Iterable[Good | DataIssue]) -> list[Good]:
        results = list(results)
        findings.extend(result for result in results if isinstance(result, DataIssue))
        return [result for result in results if not isinstance(result, DataIssue)]

    cache, exclusions, names = Cache(dataset.path), Exclusions(dataset), LabelNames(dataset, cohort)
    cases = sifted(map(exclusions.apply, sifted(listing)))  # Before decoding, so that none of them is cached.
    exclusions.refuse_unmatched()
    answers = dataset.answers()
    items = _in_slice_order(sifted(decode_by_convention(sifted(names.relabelled(cases)), cache, answers, names.rename)))
    links, memory = Links(items), SplitMemory(dataset.path, cohort.split, answers.split_afresh)
    usable, leaks = assign_splits(items, links, cohort.split, memory, answers)
    if kept:
        usable, leaks = in_kept_splits(items, usable, links, kept), [leak for leak in leaks if not leak.answer]
    findings += [*leaks, *links.findings()]
    fix = "If that is not as it should be, export it again."
    findings += [
        DataIssue(file=item.case.image, cause=caveat, fix=fix, left_out=False)
        for item in usable
        for caveat in item.caveats
    ]
    return DatasetIndex(
        usable=usable,
        findings=findings,
        near_duplicates=links.count_near_duplicates(),
        cache=cache,
        names=names,
        memory=memory,
        assigned=usable,
        supplied={item.fingerprint for item in items if item.case.split},
    )


def _in_slice_order(items: Sequence[IndexedCase]) -> list[IndexedCase]:
    first: dict[str, int] = {}
    places = [
        (first.setdefault(item.series, index) if item.series else index, item.position)
        for index, item in enumerate(items)
    ]
    return [items[index] for index in sorted(range(len(items)), key=places.__getitem__)]
