"""Checking a dataset."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedscan.config.study import SplitShares
from fedscan.data.case import SPLITS, Case, Finding


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    layout: str
    cases: list[Case]
    findings: list[Finding]

    def summary(self) -> dict[str, Any]:
        """What `check --json` prints."""
        return {
            "layout": self.layout,
            "usable": len(self.cases),
            "left_out": sum(finding.left_out for finding in self.findings),
            "with_masks": sum(bool(case.masks) for case in self.cases),
            "patients": len({case.patient for case in self.cases} - {""}),
            "groups": len({case.group for case in self.cases}),
            "labels": Counter(sorted(case.label for case in self.cases)),
            "splits": {split: Counter(sorted(c.label for c in self.cases if c.split == split)) for split in SPLITS},
            "findings": [asdict(finding) | {"file": str(finding.file)} for finding in self.findings],
        }


def check(data: str | Path, *, manifest: str | Path | None = None, preview: str | Path | None = None) -> Check:
    """Recognises the layout and decodes every image. Cases are split as a study would split them by default."""
    from fedscan.data.manifest import refuse_replacing_a_source, write_manifest
    from fedscan.data.preview import write_previews
    from fedscan.data.survey import survey
    from fedscan.layouts import recognise

    layout, listing = recognise(Path(data))
    if manifest:
        refuse_replacing_a_source(Path(manifest), Path(data))
    surveyed = survey(listing, SplitShares())
    if preview:
        write_previews(surveyed.cases, Path(preview))
    if manifest and surveyed.cases:
        write_manifest(Path(manifest), surveyed.cases)
    return Check(layout=layout, cases=surveyed.cases, findings=surveyed.findings)
