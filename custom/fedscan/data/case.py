"""The records that describe a site's data. They stay at that site."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

from fedscan.config.study import NORMAL
from fedscan.errors import DataError

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
BENIGN, MALIGNANT = "benign", "malignant"
LESION_LABELS = (BENIGN, MALIGNANT)
_MALIGNANCY = re.compile(rf"{MALIGNANT}|cancer|carcinoma")

SEPARATOR = "|"  # Between the labels, or the files, in one cell of a table.
SYNTHETIC_NOTICE = "SYNTHETIC.txt"  # In a folder of images that a program drew.

Window = tuple[float, float]  # The values shown as black and as white.


@dataclass(frozen=True, slots=True)
class Region:
    """Something marked on an image, in pixels: x across and y down, from the top left.

    A box is (x0, y0, x1, y1), with x1 and y1 just outside. A circle is (x, y, radius). An outline is
    (x, y, x, y, …) through its outermost pixels, and any further part is another piece or a hole. Polygons count
    from the first pixel's corner, and hold the pixels whose centres lie inside any of them.
    """

    shape: Literal["box", "circle", "outline", "polygons"]
    parts: tuple[tuple[float, ...], ...]
    label: str = ""
    file: Path | None = None  # In a series, the slice that it is drawn on.


class ImageRef(NamedTuple):
    """Where one channel's pixels are: a file, one frame of it, or the files of a DICOM series."""

    files: tuple[Path, ...]
    frame: int | None = None  # In a volume, a clip or a file of records. A layout leaves it out to mean all.
    name: str = ""  # As the dataset declares it, such as "ct" or "flair".


class Structure(NamedTuple):
    """A class that a dataset declares, and the mask values that make it up. Structures may share values."""

    name: str
    values: tuple[int, ...]
    number: int  # What a prediction writes for it.


class LabelMapRef(NamedTuple):
    """A case's mask files, and what their values mean. With no `structures`, the files' own names or values say."""

    files: tuple[Path, ...]
    structures: tuple[Structure, ...] = ()
    ignore: int | None = None  # A value that is neither taught nor scored.
    colours_are_one_class: bool = False  # They only repeat the case's label, as green for benign does.
    background: int = 0  # As `mask_values` numbers them.
    by_colour: bool = False  # A palette's indices mean nothing.


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """One image or one whole volume, and what is known about it. An empty string means not known.

    >>> Case.of(Path("scan.png"), masks=[Path("scan_mask.png")], label="benign", patient="017")
    """

    images: tuple[ImageRef, ...]  # In channel order.
    is_volume: bool = False
    labels: frozenset[str] = frozenset()
    label_map: LabelMapRef | None = None
    regions: tuple[Region, ...] = ()
    subtype: str = ""  # A finer label, which a study can ask for by name.
    stratum: str = ""  # Such as a magnification. A study can ask for scores by it.
    patient: str = ""
    patient_assumed: bool = False  # `patient` is only the name of the case, or the UID of its study.
    group: str = ""  # One patient and any near-duplicates. Nothing ever separates a group.
    split: Split | None = None
    window: Window | None = None  # The study's, in place of the file's own.

    @classmethod
    def of(
        cls, image: Path, *, frame: int | None = None, masks: Sequence[Path] = (), label: str = "", **known: Any
    ) -> Self:
        """A case of one file."""
        label_map = LabelMapRef(tuple(masks)) if masks else None
        return cls(images=(ImageRef((image,), frame),), labels=labels_in(label), label_map=label_map, **known)

    @property
    def image(self) -> Path:
        """The first file, which names the case in messages."""
        return self.images[0].files[0]

    @property
    def source(self) -> Path:
        """Its file, or the folder of its series."""
        return self.image.parent if len(self.images[0].files) > 1 else self.image

    @property
    def frame(self) -> int | None:
        return self.images[0].frame

    @property
    def masks(self) -> tuple[Path, ...]:
        return self.label_map.files if self.label_map else ()

    @property
    def label(self) -> str:
        """All its labels, as a table's cell holds them."""
        return SEPARATOR.join(sorted(self.labels))

    @property
    def has_patient_id(self) -> bool:
        return bool(self.patient) and not self.patient_assumed

    @property
    def is_marked(self) -> bool:
        return bool(self.masks or self.regions)

    def with_label(self, label: str, **changes: Any) -> Self:
        return replace(self, labels=labels_in(label), **changes)

    def with_masks(self, masks: Sequence[Path]) -> Self:
        return replace(self, label_map=LabelMapRef(tuple(masks)) if masks else None)

    def at_frame(self, frame: int) -> Self:
        return replace(self, images=tuple(image._replace(frame=frame) for image in self.images))


@dataclass(frozen=True, slots=True, kw_only=True)
class DataIssue:
    """Something wrong with one file."""

    file: Path
    cause: str  # A fixed phrase with no names in it, so that findings can be counted by kind.
    fix: str
    detail: str = ""
    left_out: bool = True
    answer: str = ""  # For an open question, the line that settles it. No run starts while there is one.

    @property
    def advice(self) -> str:
        return f'Answer with the line "{self.answer}". {self.fix}' if self.answer else self.fix

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}{f' ({self.detail})' if self.detail else ''}. {self.advice}"


def open_question(file: Path, cause: str, answer: str, otherwise: str, detail: str = "") -> DataIssue:
    return DataIssue(file=file, cause=cause, fix=otherwise, detail=detail, left_out=False, answer=answer)


def all_empty(annotation: Path) -> DataIssue:
    fix = "If some cases have a lesion, export the annotations again."
    return open_question(annotation, "no annotation marks anything", "all_normal: true", fix)


class UnusableFile(DataError):
    """Carries an issue, so that one bad file costs one case and not the dataset."""

    def __init__(self, file: Path, cause: str, fix: str, detail: str = "") -> None:
        self.issue = DataIssue(file=file, cause=cause, fix=fix, detail=detail)
        super().__init__(str(self.issue))


def gravest(labels: Iterable[str]) -> str:
    """An image's label, from its lesions'. With none, it is normal."""

    def rank(label: str) -> int:
        is_benign = BENIGN in label or re.search(r"(non|not|pre)\W?_?malignant", label)
        return {NORMAL: 3, "": 4}.get(label, 2 if is_benign else 0 if _MALIGNANCY.search(label) else 1)

    return min(labels, key=lambda label: (rank(label), label), default=NORMAL)


def labels_in(cell: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, cell.split(SEPARATOR))))
