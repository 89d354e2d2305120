"""The records that describe a site's data. They stay at that site."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from fedscan.config.study import NORMAL
from fedscan.errors import DataError

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
BENIGN, MALIGNANT = "benign", "malignant"
LESION_LABELS = (BENIGN, MALIGNANT)

SYNTHETIC_NOTICE = "SYNTHETIC.txt"  # In a folder of images that a program drew.

Window = tuple[float, float]  # The values shown as black and as white.


@dataclass(frozen=True, slots=True)
class Region:
    """Something marked on an image, in pixels: x across and y down, from the top left.

    A box is (x0, y0, x1, y1), with x1 and y1 just outside. A circle is (x, y, radius). An outline is
    (x, y, x, y, …), and any further part is another piece or a hole.
    """

    shape: Literal["box", "circle", "outline"]
    parts: tuple[tuple[float, ...], ...]
    label: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """One 2D image and what is known about it. An empty string means not known."""

    image: Path
    frame: int | None = None  # In a volume, a clip or a file of records. A layout leaves it out to mean all.
    masks: tuple[Path, ...] = ()
    regions: tuple[Region, ...] = ()
    label: str = ""
    subtype: str = ""  # A finer label, which a study can ask for by name.
    stratum: str = ""  # Such as a magnification. A study can ask for scores by it.
    patient: str = ""
    group: str = ""  # One patient and any near-duplicates. Nothing ever separates a group.
    split: Split | None = None
    window: Window | None = None  # The study's, in place of the file's own.

    @property
    def is_marked(self) -> bool:
        return bool(self.masks or self.regions)


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """Something wrong with one file."""

    file: Path
    cause: str  # A fixed phrase with no names in it, so that findings can be counted by kind.
    fix: str
    detail: str = ""
    left_out: bool = True

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}{f' ({self.detail})' if self.detail else ''}. {self.fix}"


class UnusableFile(DataError):
    """Carries a finding, so that one bad file costs one case and not the dataset."""

    def __init__(self, file: Path, cause: str, fix: str, detail: str = "") -> None:
        self.finding = Finding(file=file, cause=cause, fix=fix, detail=detail)
        super().__init__(str(self.finding))


def gravest(labels: Iterable[str]) -> str:
    """An image's label, from its lesions'. With none, it is normal."""
    rank = {MALIGNANT: 0, BENIGN: 2, NORMAL: 3, "": 4}
    return min(labels, key=lambda label: (rank.get(label, 1), label), default=NORMAL)
