"""A dataset as a study sees it: what is usable, what is wrong, and which split each case belongs to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedscan.config.site import Dataset
from fedscan.config.study import Study
from fedscan.data.assign import assign_splits
from fedscan.data.cache import Cache
from fedscan.data.case import SPLITS, Case, DataIssue, Split
from fedscan.data.examine import IndexedCase, Preparer, Sample, examine, load_sample
from fedscan.data.groups import Links
from fedscan.data.labels import Exclusions, relabelled
from fedscan.data.split_memory import SplitMemory

Good = TypeVar("Good")


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetIndex:
    usable: list[IndexedCase]
    findings: list[DataIssue]
    near_duplicates: int
    cache: Cache

    @property
    def cases(self) -> list[Case]:
        return [examined.case for examined in self.usable]

    @property
    def left_out(self) -> Counter[str]:
        """By cause."""
        return Counter(issue.cause for issue in self.findings if issue.left_out)

    @property
    def split_sizes(self) -> dict[str, int]:
        return {split: len(self.of_split(split)) for split in SPLITS}

    def of_split(self, split: Split) -> list[IndexedCase]:
        return [examined for examined in self.usable if examined.case.split == split]

    def sample(self, item: IndexedCase) -> Sample:
        """From the disk, so that memory does not grow with the data."""
        return load_sample(item, self.cache)


def survey(
    listing: Iterable[Case | DataIssue], dataset: Dataset, study: Study, preparer: Preparer | None = None
) -> DatasetIndex:
    findings: list[DataIssue] = []

    def sifted(results: Iterable[Good | DataIssue]) -> list[Good]:
        results = list(results)
        findings.extend(result for result in results if isinstance(result, DataIssue))
        return [result for result in results if not isinstance(result, DataIssue)]

    cache, exclusions = Cache(dataset.path), Exclusions(dataset)
    cases = sifted(map(exclusions.apply, sifted(listing)))  # Before decoding, so that none of them is cached.
    exclusions.refuse_unmatched()
    items = _in_slice_order(
        sifted(examine(sifted(relabelled(case, dataset, study) for case in cases), cache, preparer))
    )
    links = Links(items)
    usable, leaks = assign_splits(items, links, study.split, SplitMemory(dataset.path, study.split))
    findings += [*leaks, *links.findings()]
    fix = "Export it with those attributes."
    findings += [
        DataIssue(file=item.case.image, cause=item.caveat, fix=fix, left_out=False) for item in usable if item.caveat
    ]
    # Cases that only this task cannot use go last, so that every study splits a dataset alike.
    usable = sifted(item.sample if isinstance(item.sample, DataIssue) else item for item in usable)
    return DatasetIndex(usable=usable, findings=findings, near_duplicates=links.count_near_duplicates(), cache=cache)


def _in_slice_order(items: Sequence[IndexedCase]) -> list[IndexedCase]:
    first: dict[str, int] = {}
    places = [
        (first.setdefault(item.series, index) if item.series else index, item.position)
        for index, item in enumerate(items)
    ]
    return [items[index] for index in sorted(range(len(items)), key=places.__getitem__)]
