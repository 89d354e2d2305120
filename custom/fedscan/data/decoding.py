"""Decodes each listed case once, and keeps what splitting, checking and planning need of it."""

import hashlib
import re
import statistics
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedscan.data.cache import Cache, Key, StoredVector
from fedscan.data.case import LESION_LABELS, NORMAL, Case, DataIssue, ImageRef, UnusableFile
from fedscan.data.duplicates import thumbnail, volume_thumbnail
from fedscan.data.formats.source import Source
from fedscan.data.images import as_issue, frames_of, open_image, read_channels, read_picture, to_8_bits, within_scan
from fedscan.data.label_maps import LabelMap, is_unnamed, read_volume_labels, slabs
from fedscan.data.mask_files import HIGHEST_CLASS_NUMBER, MaskLook, looks_like_an_image
from fedscan.data.masks import read_labels, read_mask_files
from fedscan.data.regions import Pixels
from fedscan.data.volumes import read_volume

HISTOGRAM_BINS = 16
CT = "ct"
_AIR_HU = -900
_SAMPLED_VOXELS = 200_000
_CUT_OFF = "its mask reaches outside the image, and that part is not used"


class Channel(NamedTuple):
    modality: str  # In lower case, where the file, the channel's name or the values say.
    usual_range: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexedCase:
    """A case that can be read, and what was learnt by reading it."""

    case: Case
    fingerprint: str
    mask_checksum: int
    thumbnail: StoredVector
    shape: tuple[int, ...]  # Rows and columns, or voxels along R, A and S.
    spacing_mm: tuple[float, ...] = ()
    channels: tuple[Channel, ...]
    is_colour: bool = False
    structures: dict[str, tuple[int, int]]  # Each one's number in the mask, and its pixels or voxels.
    marked_share: float = 0
    mask_looks: tuple[MaskLook, ...] = ()
    overlaps: frozenset[frozenset[str]] = frozenset()  # The sets of structures that share a place.
    histogram: StoredVector  # Shares of the pixels, from black to white.
    series: str = ""  # Slices with the same one stay together.
    position: float = 0
    caveats: tuple[str, ...] = ()

    @property
    def has_lesion(self) -> bool:
        return bool(self.structures)

    @property
    def kind(self) -> str:
        """What splitting and balancing even out."""
        return self.case.label or str(self.has_lesion)


def decode(cases: Sequence[Case], cache: Cache) -> list[IndexedCase | DataIssue]:
    """A clip, or a volume that is taken slice by slice, gives one result for each frame."""

    def crashed(case: Case) -> list[IndexedCase | DataIssue]:
        return [DataIssue(file=case.image, cause="crashes its decoder", fix="Copy or export it again.")]

    def compute(case: Case, _: Key) -> list[IndexedCase | DataIssue]:
        return list(map(_without_files, _decode_file(case)))

    keys, has_volumes = [Key.of_case("index", case) for case in cases], any(case.is_volume for case in cases)
    kind = list[Annotated[IndexedCase | DataIssue, Field(union_mode="left_to_right")]]
    decoded = cache.recall(cases, keys, compute, crashed, kind, are_large=has_volumes)
    return [_with_files(result, case) for case, results in zip(cases, decoded, strict=True) for result in results]


def about(case: Case, issue: DataIssue) -> DataIssue:
    """Adds which slice it is."""
    if case.frame is None or case.is_volume:
        return issue
    return replace(issue, detail=", ".join(filter(None, (f"frame {case.frame}", issue.detail))))


def pixel_fingerprint(image: Pixels) -> str:
    return hashlib.sha256(image.data).hexdigest()


def _without_files(result: IndexedCase | DataIssue) -> IndexedCase | DataIssue:
    """The cache keeps only what decoding can change about a case."""
    if isinstance(result, DataIssue):
        return result
    case = result.case
    return replace(result, case=Case(images=(ImageRef((), case.frame),), labels=case.labels, subtype=case.subtype))


def _with_files(result: IndexedCase | DataIssue, case: Case) -> IndexedCase | DataIssue:
    if isinstance(result, DataIssue):
        return result
    kept = result.case
    case = case if kept.frame in (None, case.frame) else case.at_frame(kept.frame)
    return replace(
        result, case=case if kept.labels == case.labels else case.with_label(kept.label, subtype=kept.subtype)
    )


def _decode_file(case: Case) -> list[IndexedCase | DataIssue]:
    try:
        if case.is_volume:
            return [_decode_volume(case)]
        source = open_image(case.image)
    except UnusableFile as error:
        return [error.issue]
    results: list[IndexedCase | DataIssue] = []
    for frame in frames_of(case, source):
        try:
            results.append(_decode_picture(frame, source))
        except UnusableFile as error:
            results.append(about(frame, error.issue))
    return results


def _decode_picture(case: Case, source: Source) -> IndexedCase:
    picture = read_picture(case)
    image = np.ascontiguousarray(picture.values, np.float32)
    low, high, _, _ = cv2.minMaxLoc(image)
    if low == high:
        raise UnusableFile(case.image, "image is blank", "Export it again, or remove it.")
    if len(case.images) > 1:
        read_channels(case)  # Each must be readable, and of one size.
    masks = read_mask_files(case, image.shape)
    labels = read_labels(case, image.shape, masks)
    is_of_a_scan = source.frames > 1 or any(open_image(mask).is_series_mask for mask in case.masks)
    if case.masks and not labels.counts and is_of_a_scan:
        case = case.with_label(NORMAL, subtype="")  # The label was the whole scan's.
    step = max(1, max(image.shape) // 64)
    with as_issue(case.image):
        position = source.position(case.frame or 0)
    is_ct = (source.modality == CT or (not source.modality and low < _AIR_HU)) and high - low > 20
    first = Channel(CT, _usual_range(image[::step, ::step])) if is_ct else Channel(source.modality)
    return IndexedCase(
        case=case,
        fingerprint=pixel_fingerprint(image),
        mask_checksum=zlib.crc32(np.packbits(labels.marked).tobytes()),
        thumbnail=thumbnail(within_scan(image, case.image)),
        shape=image.shape,
        channels=(first, *[Channel("")] * (len(case.images) - 1)),
        is_colour=picture.is_colour and len(case.images) == 1,
        histogram=_histogram(image[::step, ::step], picture.window or (low, high)),
        series=source.series or (str(case.image) if source.is_one_patient and source.frames > 1 else ""),
        position=position,
        mask_looks=tuple(mask.look for mask in masks),
        caveats=(picture.caveat,) if picture.caveat else (),
        **_structures(case, labels),
    )


def _decode_volume(case: Case) -> IndexedCase:
    """All of it is measured along R, A and S, so that how a file is stored changes no split and no plan."""
    from nibabel import orientations

    volume = read_volume(case.images)
    labels, turn = read_volume_labels(case, volume), orientations.io_orientation(volume.grid.affine)
    codes, *channels = (orientations.apply_orientation(array, turn) for array in (labels.codes, *volume.channels))
    if all(channel.min() == channel.max() for channel in channels):
        raise UnusableFile(case.image, "image is blank", "Export it again, or remove it.")
    digest, checksum = hashlib.sha256(), 0
    for index in range(codes.shape[2]):
        checksum = zlib.crc32(codes[..., index].tobytes("F"), checksum)
        for channel in channels:
            digest.update(channel[..., index].astype(np.float32).tobytes("F"))
    sampled = (slice(None, None, max(1, round((codes.size / _SAMPLED_VOXELS) ** (1 / 3)))),) * 3
    if case.masks and len(labels.counts) > max(HIGHEST_CLASS_NUMBER, len(np.unique(channels[0][sampled]))):
        raise looks_like_an_image(case.masks[0])
    names = [image.name for image in case.images] if len(case.images) == len(channels) else [""] * len(channels)
    return IndexedCase(
        case=case,
        fingerprint=digest.hexdigest(),
        mask_checksum=checksum,
        thumbnail=volume_thumbnail(channels[0]),
        shape=codes.shape,
        spacing_mm=tuple(np.array(volume.grid.spacing_mm)[np.argsort(turn[:, 0])].tolist()),
        channels=tuple(
            Channel(
                _modality(name, volume.modality if index == 0 else "", channel[sampled]),
                _usual_range(_inside(channel, codes) if labels.counts else channel[sampled]),
            )
            for index, (name, channel) in enumerate(zip(names, channels, strict=True))
        ),
        histogram=_histogram(channels[0][sampled].reshape(1, -1), None),
        mask_looks=tuple(_volume_look(labels)) if case.masks else (),
        caveats=volume.caveats + (_CUT_OFF,) * labels.is_cut_off,
        **_structures(case, labels),
    )


def _volume_look(labels: LabelMap) -> Iterator[MaskLook]:
    """Only a map of plain numbers can have another background than zero."""
    corners = labels.codes[np.ix_(*[[0, -1]] * 3)].ravel().tolist()
    if len(names := labels.members.get(statistics.mode(corners), {"0"})) == 1 and min(names).isdecimal():
        has_zero = sum(labels.counts.values()) < labels.codes.size
        yield MaskLook(int(min(names)), has_zero, len(labels.counts) + has_zero == 1)


def _structures(case: Case, labels: LabelMap) -> dict[str, Any]:
    sizes = labels.sizes
    is_a_lesion = len(sizes) == 1 or all(map(is_unnamed, sizes))  # A normal scan can have its organs outlined.
    if sizes and is_a_lesion and case.label == NORMAL and not case.is_volume:
        raise UnusableFile(case.image, "labelled normal, but its mask marks a lesion", "Correct one of them.")
    if case.masks and not sizes and case.label in LESION_LABELS:
        raise UnusableFile(case.image, "labelled as a lesion, but its mask is empty", "Correct one of them.")
    return {
        "structures": {name: (labels.numbers[name], size) for name, size in sizes.items()},
        "marked_share": sum(labels.counts.values()) / labels.codes.size,
        "overlaps": frozenset(names for names in labels.members.values() if len(names) > 1),
    }


def _modality(name: str, declared: str, values: NDArray[Any]) -> str:
    if re.search(r"(?<![a-z])(cb|nc|ce)?cta?(?![a-z])", name):
        return CT
    shows_air = np.mean(values < _AIR_HU) > 0.01 and values.max() > 0
    return declared.lower() or (CT if shows_air else "")


def _inside(channel: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[marks > 0] for marks, values in slabs(codes, channel)])


def _usual_range(values: NDArray[Any]) -> tuple[float, float]:
    low, high = np.percentile(values, (0.5, 99.5)).tolist()
    return low, high


def _histogram(values: NDArray[Any], window: tuple[float, float] | None) -> NDArray[np.float32]:
    shades = to_8_bits(values, window).ravel() // (256 // HISTOGRAM_BINS)
    return (np.bincount(shades, minlength=HISTOGRAM_BINS) / len(shades)).astype(np.float32)
