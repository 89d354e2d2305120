"""Decodes each listed case once, and keeps what splitting, checking and training need of it."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.cache import Cache, Key
from fedscan.data.case import LESION_LABELS, NORMAL, Case, DataIssue, UnusableFile
from fedscan.data.duplicates import thumbnail
from fedscan.data.formats.source import Source
from fedscan.data.images import as_issue, frames_of, open_image, read_mask, read_picture, to_8_bits
from fedscan.data.regions import Mask, Pixels
from fedscan.errors import DataError

HISTOGRAM_BINS = 16

Sample = dict[str, NDArray[Any]]  # What training keeps of a case.


class Preparer(Protocol):
    @property
    def recipe(self) -> str:
        """Equal for preparers that give equal samples."""

    def prepare(self, case: Case, image: Pixels, mask: Mask) -> Sample: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexedCase:
    case: Case
    fingerprint: str
    mask_checksum: int
    thumbnail: Pixels
    has_lesion: bool
    shape: tuple[int, ...]
    histogram: NDArray[np.float32]  # Shares of the pixels, from black to white.
    series: str  # Slices with the same one stay together.
    position: float
    caveat: str
    sample: Key | DataIssue | None  # Where the prepared sample is, or why the task cannot use the case.

    @property
    def kind(self) -> str:
        """What splitting and balancing even out."""
        return self.case.label or str(self.has_lesion)


def examine(cases: Sequence[Case], cache: Cache, preparer: Preparer | None) -> list[IndexedCase | DataIssue]:
    """A volume or a clip gives one result for each slice."""

    def examine_file(case: Case, key: Key) -> list[IndexedCase | DataIssue]:
        try:
            source = open_image(case.image)
        except UnusableFile as error:
            return [error.issue]
        return [examine_frame(one, source, key.part(one.frame)) for one in frames_of(case, source)]

    def examine_frame(case: Case, source: Source, key: Key) -> IndexedCase | DataIssue:
        try:
            examined, image, mask = _decode(case, source)
        except UnusableFile as error:
            return about(case, error.issue)
        if not preparer:
            return examined
        try:
            cache.put([(key, preparer.prepare(examined.case, image, mask))])
        except UnusableFile as error:
            return replace(examined, sample=about(case, error.issue))
        return replace(examined, sample=key)

    def crashed(case: Case) -> list[IndexedCase | DataIssue]:
        return [DataIssue(file=case.image, cause="crashes its decoder", fix="Copy or export it again.")]

    # Who a case belongs to changes nothing in its pixels, so a folder and its manifests share what is cached.
    bare = [replace(case, patient="", group="", split=None) for case in cases]
    keys = [Key.of(f"{preparer and preparer.recipe} {case}", _files_of(case)) for case in bare]
    return [
        result
        if isinstance(result, DataIssue)
        else replace(result, case=replace(result.case, patient=case.patient, group=case.group, split=case.split))
        for case, results in zip(cases, cache.recall(bare, keys, examine_file, crashed), strict=True)
        for result in results
    ]


def load_sample(item: IndexedCase, cache: Cache) -> Sample:
    assert isinstance(item.sample, Key)
    if (sample := cache.get(item.sample)) is None:
        raise DataError(f"{item.case.image}: changed, or left the cache, during the run. Resume the run.")
    return sample


def about(case: Case, issue: DataIssue) -> DataIssue:
    """Adds which slice it is."""
    if case.frame is None:
        return issue
    return replace(issue, detail=", ".join(filter(None, (f"frame {case.frame}", issue.detail))))


def _decode(case: Case, source: Source) -> tuple[IndexedCase, Pixels, Mask]:
    picture = read_picture(case)
    image = np.ascontiguousarray(picture.values, np.float32)
    low, high, _, _ = cv2.minMaxLoc(image)
    if low == high:
        raise UnusableFile(case.image, "image is blank", "Export it again, or remove it.")
    mask = read_mask(case, image.shape)
    has_lesion = bool(mask.any())
    if case.masks and not has_lesion and (source.frames > 1 or any(open_image(m).is_series_mask for m in case.masks)):
        case = case.with_label(NORMAL, subtype="")  # The label was the whole scan's.
    if has_lesion and case.label == NORMAL:
        raise UnusableFile(case.image, "labelled normal, but its mask marks a lesion", "Correct one of them.")
    if case.masks and not has_lesion and case.label in LESION_LABELS:
        raise UnusableFile(case.image, "labelled as a lesion, but its mask is empty", "Correct one of them.")
    step = max(1, max(image.shape) // 64)
    shades = to_8_bits(image[::step, ::step], picture.window or (low, high)).ravel() // (256 // HISTOGRAM_BINS)
    with as_issue(case.image):
        position = source.position(case.frame or 0)
    examined = IndexedCase(
        case=case,
        fingerprint=hashlib.sha256(image.data).hexdigest(),
        mask_checksum=zlib.crc32(np.packbits(mask).tobytes()),
        thumbnail=thumbnail(image),
        has_lesion=has_lesion,
        shape=image.shape,
        histogram=(np.bincount(shades, minlength=HISTOGRAM_BINS) / len(shades)).astype(np.float32),
        series=source.series or (str(case.image) if source.is_one_patient and source.frames > 1 else ""),
        position=position,
        caveat=picture.caveat,
        sample=None,
    )
    return examined, image, mask


def _files_of(case: Case) -> list[Path]:
    files = [case.image, *case.masks]
    return files + [file.with_suffix(s) for file in files if file.suffix.lower() == ".mhd" for s in (".raw", ".zraw")]
