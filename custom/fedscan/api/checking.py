"""Checking a dataset."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedscan.api.sites import dataset_at
from fedscan.config.study import Study, load_study
from fedscan.data.case import SPLITS, Case, DataIssue


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    layout: str
    cases: list[Case]
    findings: list[DataIssue]
    near_duplicates: int

    def summary(self) -> dict[str, Any]:
        """What `check --json` prints."""
        return {
            "layout": self.layout,
            "usable": len(self.cases),
            "left_out": sum(issue.left_out for issue in self.findings),
            "with_masks": sum(case.is_marked for case in self.cases),
            "patients": len({case.patient for case in self.cases} - {""}),
            "groups": len({case.group for case in self.cases}),
            "near_duplicates": self.near_duplicates,
            "labels": Counter(sorted(case.label for case in self.cases)),
            "splits": {split: Counter(sorted(c.label for c in self.cases if c.split == split)) for split in SPLITS},
            "findings": [asdict(issue) | {"file": str(issue.file)} for issue in self.findings],
        }


def check(
    data: str | Path,
    *,
    study: str | Path | None = None,
    manifest: str | Path | None = None,
    preview: str | Path | None = None,
) -> Check:
    """Recognises the layout and decodes every image. Cases are split as the study, or any by default, would."""
    from fedscan.data.index import survey
    from fedscan.data.manifest import refuse_replacing_a_source, write_manifest
    from fedscan.data.preview import write_previews
    from fedscan.layouts import recognise

    loaded = load_study(study) if study else Study(dataset="any")
    dataset = dataset_at(data, loaded)
    layout, listing = recognise(dataset.path)
    if manifest:
        refuse_replacing_a_source(Path(manifest), dataset.path)
    surveyed = survey(listing, dataset, loaded)
    if preview:
        write_previews(surveyed.cases, Path(preview))
    if manifest and surveyed.cases:
        write_manifest(Path(manifest), surveyed.cases)
    return Check(
        layout=layout, cases=surveyed.cases, findings=surveyed.findings, near_duplicates=surveyed.near_duplicates
    )


def clear_cache() -> int:
    """Deletes every decoded image that fedscan keeps, and gives the bytes freed. Remembered splits stay."""
    from fedscan.data import cache

    return cache.clear_cache()
