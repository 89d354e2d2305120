"""The records that describe a site's data. They stay at that site."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
NORMAL = "normal"
LESION_LABELS = ("benign", "malignant")


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """One image and what is known about it. An empty string means not known."""

    image: Path
    masks: tuple[Path, ...] = ()
    label: str = ""
    patient: str = ""
    group: str = ""  # One patient and any near-duplicates. Nothing ever separates a group.
    split: Split | None = None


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
