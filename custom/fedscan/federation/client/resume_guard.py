"""A site's note of what a run began with, so that it never goes on with another study or other data."""

from collections import Counter
from pathlib import Path
from typing import Any

from fedscan.artifacts.record import Record
from fedscan.config.study import Study
from fedscan.data.index import DatasetIndex
from fedscan.errors import RunError


class ResumeGuard(Record):
    """The study and the cases that a run began with."""

    study: dict[str, Any]
    cases: list[tuple[str, str]]  # Each image's fingerprint, and all else that decides its part in training.


def refuse_changes(path: Path, study: Study, index: DatasetIndex, *, has_trained: bool) -> None:
    cases = [(item.fingerprint, f"{item.mask_checksum} {item.case.label} {item.case.split}") for item in index.usable]
    if has_trained and path.exists():
        earlier = ResumeGuard.read(path)
        study.refuse_changes_from(earlier.study)
        before, now = (Counter(image for image, _ in listed) for listed in (earlier.cases, cases))
        added, removed = (now - before).total(), (before - now).total()
        # Adding one case can move others between splits, which would only confuse the message.
        altered = 0 if added or removed else (Counter(cases) - Counter(earlier.cases)).total()
        counts = {
            "images added or edited": added,
            "removed or edited": removed,
            "masks, labels or splits changed": altered,
        }
        if changes := ", ".join(f"{what}: {count}" for what, count in counts.items() if count):
            raise RunError(f"its data has changed since the run began ({changes}). Undo that, or start a new run.")
    ResumeGuard(study=study.record(), cases=cases).write(path)
