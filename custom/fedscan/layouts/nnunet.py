"""nnU-Net and the Medical Segmentation Decathlon: `imagesTr`, `labelsTr` and `dataset.json`, in 3D or 2D."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fedscan.data.case import Case, DataIssue, ImageRef, LabelMapRef, Split, UnusableFile
from fedscan.data.folder import Folder, folded, has_no_mask, mask_without_image
from fedscan.data.images import as_issue, stem_of
from fedscan.data.naming import numbered_channel
from fedscan.data.volumes.files import open_file
from fedscan.errors import DataError
from fedscan.layouts._channels import Channels, along_fourth_axis
from fedscan.layouts._dataset_json import Declared
from fedscan.layouts._mask_names import without_mask_ending

PRECEDENCE = 1

_JSON = "dataset.json"
_PARTS: dict[str, Split] = {"tr": "train", "va": "validation", "ts": "test"}
_FOLDERS = {f"{role}{part}" for role in ("images", "labels") for part in _PARTS}
_RGB = 3
_MOST_UNDECLARED = 4  # Channels on a fourth axis. More are likely a time series.

_Files = dict[str, list[Path]]  # By their folder's name, in lower case.
_Numbered = list[tuple[int | None, Path]]  # A case's files, each with its channel if its name gives one.


def recognises(folder: Folder) -> bool:
    return bool(_datasets(folder))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    """Datasets side by side are pooled if they declare the same."""
    datasets = _datasets(folder)
    declared = {root: Declared.read(root / _JSON) if (root / _JSON).is_file() else Declared() for root in datasets}
    folder.used.update(root / _JSON for root in datasets)
    first, *others = datasets
    for other in (other for other in others if declared[other] != declared[first]):
        raise DataError(f"{folder.root}: {first} and {other} declare different channels or labels. Point at one.")
    for root, files in datasets.items():
        yield from _dataset(root, files, declared[root], folder)
    inside = {file for files in datasets.values() for part in files.values() for file in part}
    cause, fix = "is outside nnU-Net's folders", "If it is a case, move it to imagesTr and its mask to labelsTr."
    yield from (DataIssue(file=f, cause=cause, fix=fix, left_out=False) for f in folder.images if f not in inside)


def _datasets(folder: Folder) -> dict[Path, _Files]:
    found: dict[Path, _Files] = defaultdict(lambda: defaultdict(list))
    for file in (*folder.images, *folder.segmentations):
        name = file.parent.name.lower()
        if name in _FOLDERS and folder.folders_of(file) and (name.startswith("labels") or folder.is_image(file)):
            found[file.parent.parent][name].append(file)
    return {
        root: files
        for root, files in found.items()
        if files["imagestr"] and ((root / _JSON).is_file() or (files["labelstr"] and _has_channels(files, folder)))
    }


def _has_channels(files: _Files, folder: Folder) -> bool:
    return _has_channel_endings(files) or _fourth_axis(files["imagestr"][0], folder) > 1


def _fourth_axis(image: Path, folder: Folder) -> int:
    """In the Decathlon's folders it holds channels, and not times."""
    with suppress(UnusableFile), as_issue(image):
        if folder.is_volume_format(image):
            with open_file(image) as file:
                return 1 if file.is_colour or file.frames > _MOST_UNDECLARED else file.frames
    return 1


def _has_channel_endings(files: _Files) -> bool:
    """An ending that the label has too is part of the case's name, as in `amos_0001`."""
    stems, labels = ({folded(stem_of(file)) for file in files[name]} for name in ("imagestr", "labelstr"))
    return any(stem.endswith("_0000") and stem not in labels for stem in stems)


def _dataset(root: Path, files: _Files, declared: Declared, folder: Folder) -> Iterator[Case | DataIssue]:
    has_endings = _has_channel_endings(files)
    parts = {part: _by_case(files[f"images{part}"], has_endings) for part in _PARTS}
    names = _channel_names(parts["tr"], declared, folder)
    is_split = any(parts[part] and files[f"labels{part}"] for part in ("va", "ts"))
    for part, cases in parts.items():
        label_names = {name: folded(declared.training.get(name, name)) for name in cases}
        wanted, masks = set(label_names.values()), defaultdict(list)
        for mask in files[f"labels{part}"]:
            stem = folded(stem_of(mask))
            masks[stem if stem in wanted else without_mask_ending(stem)].append(mask)
        for name, numbered in cases.items():
            own, image = tuple(masks.pop(label_names[name], ())), numbered[0][1]
            if not own:
                yield has_no_mask(image) if part == "tr" or files[f"labels{part}"] else _to_predict_on(image)
                continue
            try:
                images = _channels(name, numbered, names, folder)
            except UnusableFile as error:
                yield error.issue
                continue
            yield Case(
                images=images,
                is_volume=images[0].frame is not None,
                label_map=LabelMapRef(own, declared.structures, declared.ignore),
                patient="" if folder.as_slices else name,
                patient_assumed=not folder.as_slices,
                split=_PARTS[part] if is_split else folder.split_of(image),
            )
        yield from (mask_without_image(orphans[0]) for orphans in masks.values())
    yield from _disagreements(root / _JSON, declared, parts["tr"])


def _by_case(images: list[Path], has_endings: bool) -> dict[str, _Numbered]:
    cases = defaultdict(list)
    for image in images:
        name, channel = (numbered_channel(image) if has_endings else None) or (stem_of(image), None)
        cases[name].append((channel, image))
    return cases


def _channel_names(cases: dict[str, _Numbered], declared: Declared, folder: Folder) -> tuple[str, ...]:
    """Undeclared channels have no names, and there are as many as most cases have."""
    counts = Counter(map(len, cases.values()))
    are_pictures = not any(folder.is_volume_format(file) for numbered in cases.values() for _, file in numbered)
    if len(declared.channels) == _RGB and are_pictures and set(counts) == {1}:
        return ("rgb",)
    usual = max(counts, key=lambda count: (counts[count], count))
    return declared.channels or ("",) * (usual if usual > 1 else _fourth_axis(next(iter(cases.values()))[0][1], folder))


def _channels(case: str, numbered: _Numbered, names: tuple[str, ...], folder: Folder) -> Channels:
    first_channel, first = numbered[0]
    files = {channel or 0: file for channel, file in numbered}
    if len(files) < len(numbered):
        detail = ", ".join(file.name for _, file in numbered)
        raise UnusableFile(first, "case has two files for one channel", "Remove or rename one.", detail)
    if first_channel is None and len(files) == 1 < len(names) and folder.is_volume_format(first):
        if folder.as_slices:
            raise UnusableFile(first, "has its channels on a fourth axis, so it gives no slices", "Use whole volumes.")
        return along_fourth_axis(first, names)
    for channel in (channel for channel in files if channel >= len(names)):
        fix = f"Remove it, or give every case that channel and declare it in {_JSON}."
        raise UnusableFile(files[channel], "is a channel that the dataset does not have", fix)
    if lacking := [f"{case}_{channel:04}" for channel in range(len(names)) if channel not in files]:
        raise UnusableFile(first, "case lacks a channel", "Add its file, or remove the case.", ", ".join(lacking))
    return tuple(ImageRef((files[channel],), name=name) for channel, name in enumerate(names))


def _to_predict_on(image: Path) -> DataIssue:
    return DataIssue(file=image, cause="is a test image with no label", fix="Nothing needs doing.", left_out=False)


def _disagreements(file: Path, declared: Declared, cases: dict[str, _Numbered]) -> Iterator[DataIssue]:
    present = {*cases, *(stem_of(image) for numbered in cases.values() for _, image in numbered)}
    for name in (name for name in declared.training if name not in present):
        fix = "Restore it to imagesTr, or take it off the list."
        yield DataIssue(file=file, cause="lists a case that has no image", fix=fix, detail=name)
    if declared.count not in (None, len(cases)):
        cause, detail = "numTraining is not the number of cases", f"{declared.count}, and imagesTr has {len(cases)}"
        fix = "Check that the copy is complete, or correct the number."
        yield DataIssue(file=file, cause=cause, fix=fix, detail=detail, left_out=False)
