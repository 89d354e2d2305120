"""Checking a dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedscan.api.sites import dataset_at
from fedscan.config.answers import answers_file
from fedscan.config.cohort import Cohort
from fedscan.config.study import load_study
from fedscan.data.case import SPLITS, Case, DataIssue
from fedscan.data.labels import patient_key
from fedscan.files import private_files


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """What `check` found in a dataset."""

    layout: str
    cases: list[Case]
    findings: list[DataIssue]
    questions: list[DataIssue]  # Open ones, each with the line that answers it. No run starts while there is one.
    answers_file: Path
    near_duplicates: int
    structures: dict[str, int]  # The cases that hold each. One with no name goes by its value or its colour.
    channels: int

    def summary(self) -> dict[str, Any]:
        """What `check --json` prints."""
        return {
            "layout": self.layout,
            "usable": len(self.cases),
            "left_out": sum(issue.left_out for issue in self.findings),
            "volumes": sum(case.is_volume for case in self.cases),
            "channels": self.channels,
            "structures": self.structures,
            "with_masks": sum(case.is_marked for case in self.cases),
            "patients": len(set(map(patient_key, {case.patient for case in self.cases} - {""}))),
            "groups": len({case.group for case in self.cases}),
            "near_duplicates": self.near_duplicates,
            "labels": self._labels(SPLITS),
            "splits": {split: self._labels([split]) for split in SPLITS},
            "findings": [asdict(issue) | {"file": str(issue.file)} for issue in self.findings],
            "questions": [asdict(issue) | {"file": str(issue.file)} for issue in self.questions],
            "answers_file": str(self.answers_file),
        }

    def _labels(self, splits: Sequence[str]) -> Counter[str]:
        return Counter(sorted(label for case in self.cases if case.split in splits for label in case.labels or [""]))


def check(
    data: str | Path,
    *,
    study: str | Path | None = None,
    manifest: str | Path | None = None,
    preview: str | Path | None = None,
) -> Check:
    """Recognises the layout and decodes every image. Cases are split as the study, or any by default, would."""
    from fedscan.data.index import build_index
    from fedscan.data.manifest import refuse_replacing_a_source, write_manifest
    from fedscan.data.preview import write_previews
    from fedscan.layouts import recognise

    cohort = load_study(study).cohort if study else Cohort()
    dataset = dataset_at(data, cohort.dataset)
    layout, listing = recognise(dataset.path, slices=cohort.slices, answers=dataset.answers())
    if manifest:
        refuse_replacing_a_source(Path(manifest), dataset.path)
    index = build_index(listing, dataset, cohort)
    if preview:
        with private_files():
            write_previews(index.usable, Path(preview))
    if manifest and index.cases and not index.questions:  # It would settle them by a guess.
        write_manifest(Path(manifest), index.cases)
    structures = Counter(name for item in index.usable for name in set(map(index.names.rename, item.structures)))
    return Check(
        layout=layout,
        cases=index.cases,
        findings=[issue for issue in index.findings if not issue.answer],
        questions=index.questions,
        answers_file=answers_file(dataset.path),
        near_duplicates=index.near_duplicates,
        structures=dict(sorted(structures.items())),
        channels=max((len(item.channels) for item in index.usable), default=0),
    )


def clear_cache() -> int:
    """Deletes every decoded image that fedscan keeps, and gives the bytes freed. Pinned splits stay."""
    from fedscan.data import cache

    return cache.clear_cache()
