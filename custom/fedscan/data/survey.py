"""Decodes a dataset once: what is usable, what is wrong, and which split each case belongs to."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedscan.config.study import SplitShares
from fedscan.data.case import LESION_LABELS, NORMAL, SPLITS, Case, Finding, Split
from fedscan.data.groups import find_groups, thumbnail
from fedscan.data.images import Mask, Pixels, UnusableFile, read_image, read_masks
from fedscan.data.split import Group, split_groups

# Turns a decoded case into what training keeps in memory. It may raise UnusableFile.
Prepare = Callable[[Case, Pixels, Mask], Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Examined:
    case: Case
    fingerprint: str
    mask_checksum: int
    thumbnail: Pixels
    has_lesion: bool
    prepared: Any


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    usable: list[Examined]
    findings: list[Finding]

    @property
    def cases(self) -> list[Case]:
        return [examined.case for examined in self.usable]

    @property
    def left_out(self) -> Counter[str]:
        """By cause."""
        return Counter(finding.cause for finding in self.findings if finding.left_out)

    @property
    def split_sizes(self) -> dict[str, int]:
        return {split: len(self.of_split(split)) for split in SPLITS}

    def of_split(self, split: Split) -> list[Examined]:
        return [examined for examined in self.usable if examined.case.split == split]


def survey(listing: Iterable[Case | Finding], shares: SplitShares, prepare: Prepare | None = None) -> Survey:
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda item: _examine(item, prepare) if isinstance(item, Case) else item, listing))
    usable = [result for result in results if isinstance(result, Examined)]
    findings = [result for result in results if isinstance(result, Finding)]
    groups = find_groups([item.case for item in usable], np.array([item.thumbnail for item in usable]))
    splits = _choose_splits([[usable[index] for index in members] for members in groups], shares)
    for number, (members, split) in enumerate(zip(groups, splits, strict=True), start=1):
        for index in members:
            case = usable[index].case
            if case.split not in (None, split):
                cause, fix = "its patient or a near-duplicate is in another split", "Give them all one split."
                moved = f"moved from {case.split} to {split}"
                findings.append(Finding(file=case.image, cause=cause, fix=fix, detail=moved, left_out=False))
            usable[index] = replace(usable[index], case=replace(case, group=f"g{number}", split=split))
    # Cases that only this task cannot use go last, so that every study splits a dataset alike.
    findings += [item.prepared for item in usable if isinstance(item.prepared, Finding)]
    return Survey(usable=[item for item in usable if not isinstance(item.prepared, Finding)], findings=findings)


def summarise_group(members: Sequence[Examined]) -> Group:
    labels = Counter(item.case.label or str(item.has_lesion) for item in members)
    return Group(fingerprint=min(item.fingerprint for item in members), labels=labels)


def read_case(case: Case) -> tuple[Pixels, Mask]:
    image = read_image(case.image)
    return image, read_masks(case.masks, image.shape)


def _examine(case: Case, prepare: Prepare | None) -> Examined | Finding:
    try:
        image, mask = read_case(case)
        has_lesion = bool(mask.any())
        if image.min() == image.max():
            raise UnusableFile(case.image, "image is blank", "Export it again, or remove it.")
        if has_lesion and case.label == NORMAL:
            raise UnusableFile(case.image, "labelled normal, but its mask marks a lesion", "Correct one of them.")
        if case.masks and not has_lesion and case.label in LESION_LABELS:
            raise UnusableFile(case.image, "labelled as a lesion, but its mask is empty", "Correct one of them.")
        return Examined(
            case=case,
            fingerprint=hashlib.sha256(image.tobytes()).hexdigest(),
            mask_checksum=zlib.crc32(np.packbits(mask).tobytes()),
            thumbnail=thumbnail(image),
            has_lesion=has_lesion,
            prepared=_prepared(prepare, case, image, mask) if prepare else None,
        )
    except UnusableFile as error:
        return error.finding


def _prepared(prepare: Prepare, case: Case, image: Pixels, mask: Mask) -> Any:
    try:
        return prepare(case, image, mask)
    except UnusableFile as error:
        return error.finding


def _choose_splits(groups: list[list[Examined]], shares: SplitShares) -> list[Split]:
    """A supplied split holds. A group supplied on both sides goes to the earlier one, where it cannot flatter."""
    supplied = [
        min(filter(None, (item.case.split for item in group)), key=SPLITS.index, default=None) for group in groups
    ]
    is_drawn = [split is None for split in supplied]
    validation, test = shares.validation, shares.test
    if not any(is_drawn) and "validation" not in supplied:  # Only train and test were supplied.
        is_drawn, test = [split == "train" for split in supplied], 0.0
    free = [summarise_group(group) for group, drawn in zip(groups, is_drawn, strict=True) if drawn]
    chosen = iter(split_groups(free, validation=validation, test=test, seed=shares.seed))
    return [next(chosen) if drawn or not split else split for split, drawn in zip(supplied, is_drawn, strict=True)]
