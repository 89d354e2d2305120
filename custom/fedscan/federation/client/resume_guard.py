"""A site's note of what a run began with, so that it never goes on with another study or other data."""

from collections import Counter
from pathlib import Path
from typing import Any, Self, cast

from fedscan.artifacts.record import Record
from fedscan.config.study import Study
from fedscan.data.case import Split
from fedscan.data.index import DatasetIndex
from fedscan.errors import RunError

_FILE = "run.json"


class ResumeGuard(Record):
    """The study and the cases that a run began with."""

    study: dict[str, Any]
    cases: list[tuple[str, str]]  # Each image's fingerprint, and all else that decides its part in training.

    @classmethod
    def of(cls, study: Study, index: DatasetIndex) -> Self:
        cases = [
            (item.fingerprint, f"{item.mask_checksum} {item.case.label} {item.case.split}") for item in index.usable
        ]
        return cls(study=study.record(), cases=cases)

    @classmethod
    def of_run_under_way(cls, state: Path, *, has_trained: bool) -> Self | None:
        return cls.read(state / _FILE) if has_trained and (state / _FILE).exists() else None

    def save(self, state: Path) -> None:
        self.write(state / _FILE)

    def splits(self) -> dict[str, Split]:
        return {image: cast(Split, part.rpartition(" ")[2]) for image, part in self.cases}

    def refuse_changes(self, study: Study, index: DatasetIndex, *, began_in_format_1: bool) -> None:
        study.refuse_changes_from(self.study)
        cases = self.of(study, index).cases
        before, now = (Counter(image for image, _ in listed) for listed in (self.cases, cases))
        added, removed = (now - before).total(), (before - now).total()
        altered = 0 if added or removed else len(self._altered(cases, index, began_in_format_1))
        counts = {
            "images added or edited": added,
            "removed or edited": removed,
            "masks, labels or splits changed": altered,
        }
        if changes := ", ".join(f"{what}: {count}" for what, count in counts.items() if count):
            raise RunError(f"its data has changed since the run began ({changes}). Undo that, or start a new run.")

    def _altered(self, cases: list[tuple[str, str]], index: DatasetIndex, began_in_format_1: bool) -> list[str]:
        """Format 1 drew boxes and polygons up to a pixel larger, so their masks' checksums say nothing."""
        drawn = {item.fingerprint for item in index.usable if item.case.regions and began_in_format_1}
        now, before = (
            Counter((image, part.partition(" ")[2] if image in drawn else part) for image, part in listed)
            for listed in (cases, self.cases)
        )
        return [image for image, _ in (now - before).elements()]
