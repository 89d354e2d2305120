"""Volumes and series with their masks beside them, in one folder or in a folder for each patient.

That is how 3D Slicer saves them (`.seg.nrrd`), and how KiTS (`imaging`, `segmentation`), BraTS (`ID_t1`, `ID_flair`,
`ID_seg`) and TotalSegmentator (`ct`, `segmentations/NAME`) are published.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fedscan.data.case import NORMAL, Case, DataIssue, ImageRef, LabelMapRef, Structure
from fedscan.data.folder import Folder, folded, has_no_mask, lesion_label, mask_without_image
from fedscan.data.images import is_slicer_segmentation, stem_of
from fedscan.data.naming import CHANNEL_WORD, named_channel, place_of
from fedscan.layouts._channels import Channels, named_channels
from fedscan.layouts._dicom_series import plain_cases
from fedscan.layouts._label_table import find_label_tables, labelled
from fedscan.layouts._mask_names import identity, is_in_mask_folder, is_volume_mask, without_mask_ending

PRECEDENCE = 4

_Identity = tuple[str, ...]


@dataclass(slots=True)
class _Scan:
    images: Channels
    home: Path  # The folder in which its masks are looked for.
    identities: tuple[_Identity, ...]  # What its masks may be named after, the most exact first.
    masks: list[Path] = field(default_factory=list)

    @property
    def file(self) -> Path:
        return self.images[0].files[0]

    @property
    def channel_names(self) -> tuple[str, ...]:
        return tuple(image.name for image in self.images)


def recognises(folder: Folder) -> bool:
    scans, findings = _paired(folder)
    return any(scan.masks for scan in scans) or any(is_slicer_segmentation(issue.file) for issue in findings if scans)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    scans, findings = _paired(folder)
    cases = []
    for item in _cases(scans, folder):
        if isinstance(item, Case):
            cases.append(item)
        else:
            findings.append(item)
    yield from labelled(cases, folder, tables) if (tables := find_label_tables(folder)) else cases
    others, no_images = plain_cases(folder)
    seen = {file for scan in scans for image in scan.images for file in image.files}
    yield from findings + no_images
    yield from (has_no_mask(c.image) for c in others if c.image not in seen and not is_volume_mask(c.image, folder))


def _paired(folder: Folder) -> tuple[list[_Scan], list[DataIssue]]:
    masks = defaultdict(list)
    for file in sorted((*folder.images, *folder.segmentations)):
        if is_volume_mask(file, folder):
            masks[file.parents[is_in_mask_folder(file, folder)]].append(file)
    scans = list(_scans(folder, masks)) if masks else []
    by_home, by_identity = defaultdict(list), defaultdict(list)
    for scan in scans:
        by_home[scan.home].append(scan)
        for rank, name in enumerate(scan.identities):
            by_identity[scan.home, name, rank].append(scan)
    findings = []
    for home, mask in ((home, mask) for home, files in masks.items() for mask in files):
        stem = _stem(mask, folder)
        keys = ((home, identity(name), rank) for name in (stem, without_mask_ending(stem)) for rank in (0, 1))
        fitting = next((by_identity[key] for key in keys if key in by_identity), None)
        match fitting or _unless_anothers(mask, by_home[home], folder):
            case [scan]:
                scan.masks.append(mask)
            case []:
                findings.append(mask_without_image(mask))
            case several:
                detail = ", ".join(place_of(scan.images[0]).name for scan in several[:5])
                fix = "Name it after its image, or give each image and its masks a folder of their own."
                findings.append(DataIssue(file=mask, cause="annotation fits several images", fix=fix, detail=detail))
    return scans, findings


def _stem(mask: Path, folder: Folder) -> str:
    return folded(stem_of(mask)).removesuffix(folder.answers.mask_names or "")


def _unless_anothers(mask: Path, scans: list[_Scan], folder: Folder) -> list[_Scan]:
    """A mask that is named after no scan may be for any in its folder. But `b_seg` is not for `a`."""
    if is_slicer_segmentation(mask) or not identity(stem_of(mask)):
        return scans
    is_one_patients = len(scans) == 1 and (scans[0].home != folder.root or not scans[0].identities[-1])
    return scans if is_one_patients else []


def _scans(folder: Folder, masks: dict[Path, list[Path]]) -> Iterator[_Scan]:
    masked = {(home, identity(_stem(mask, folder))) for home, files in masks.items() for mask in files}
    files = [file for file in folder.images if folder.is_volume_format(file) and not is_volume_mask(file, folder)]
    # With a mask of its own, ID_t1 is a case and not a channel.
    alone = {file for file in files if (own := identity(stem_of(file))) and (file.parent, own) in masked}
    found = named_channels(set(files) - alone, lambda home, name, _: (home, identity(name)) in masked)
    for images in sorted([*found, *((ImageRef((file,)),) for file in alone)]):
        file = images[0].files[0]
        name, channel = named_channel(file)
        whole = [identity(stem_of(file))] if len(images) == 1 else []
        short = [identity(name)] if len(images) > 1 or CHANNEL_WORD.fullmatch(channel) else []
        yield _Scan(images, file.parent, (*whole, *short))
    for series in folder.series:
        place = place_of(image := ImageRef(series))
        home = next((above for above in (place, *place.parents) if above in masks), place)
        yield _Scan((image,), home, (identity("".join(place.relative_to(home).parts[:1])),))


def _cases(scans: list[_Scan], folder: Folder) -> Iterator[Case | DataIssue]:
    counts = Counter(scan.channel_names for scan in scans if scan.masks)
    usual = max(counts, key=lambda names: (counts[names], len(names)), default=("",))
    structures = sorted({name for scan in scans for name in _structure_names(scan, folder)})
    numbers = {name: number for number, name in enumerate(structures, start=1)}
    patients = _patients(scans, folder)
    for scan in scans:
        label = lesion_label(folder.folders_of(scan.file))
        if not scan.masks and label != NORMAL:
            yield has_no_mask(scan.file)
        elif scan.channel_names != usual:
            detail = f"most have {', '.join(usual) if len(usual) > 1 else 'one'}"
            cause, fix = "case has other channels than the rest", "Give every case the same channels."
            yield DataIssue(file=scan.file, cause=cause, fix=fix, detail=detail)
        else:
            own = tuple(Structure(name, (), numbers[name]) for name in _structure_names(scan, folder))
            is_series = len(scan.images[0].files) > 1
            yield Case(
                images=scan.images,
                is_volume=is_series,
                label_map=LabelMapRef(tuple(scan.masks), own) if scan.masks else None,
                patient="" if is_series else patients.get(scan.home, ""),
                patient_assumed=not is_series and scan.home in patients,
                split=folder.split_of(scan.file),
            ).with_label(label)


def _structure_names(scan: _Scan, folder: Folder) -> list[str]:
    """Files in a folder of masks that are not named after their scan are named after what each one marks."""
    are_structures = all(
        is_in_mask_folder(mask, folder)
        and not is_slicer_segmentation(mask)
        and identity(without_mask_ending(folded(stem_of(mask)))) not in ((), *scan.identities)
        and identity(stem_of(mask)) not in (identity(scan.home.name), *scan.identities)
        for mask in scan.masks
    )
    return [folded(stem_of(mask)) for mask in scan.masks] if are_structures else []


def _patients(scans: list[_Scan], folder: Folder) -> dict[Path, str]:
    """A folder with one scan is a patient's. It is known by its name, or by its path if another has that name."""
    homes = [home for home, count in Counter(scan.home for scan in scans).items() if count == 1 and home != folder.root]
    uses = Counter(home.name for home in homes)
    return {home: home.name if uses[home.name] == 1 else home.relative_to(folder.root).as_posix() for home in homes}
