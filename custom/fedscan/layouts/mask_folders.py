"""`images/` beside `masks/`, paired by name. Folders named train, val or test, above or below, give the split."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fedscan.data.case import NORMAL, Case, DataIssue, ImageRef
from fedscan.data.folder import Folder, folded, has_no_mask, lesion_label, mask_without_image
from fedscan.data.images import stem_of
from fedscan.layouts._mask_names import MASK_FOLDERS, without_mask_ending

PRECEDENCE = 2

_ROLES = {
    **dict.fromkeys(("images", "image", "imgs", "img", "imagestr"), "image"),
    **dict.fromkeys(MASK_FOLDERS, "mask"),
}

_Name = tuple[str, ...]


def recognises(folder: Folder) -> bool:
    return all(_names(folder, role) for role in ("mask", "image"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    mask_names = _names(folder, "mask")
    images = _images_by_name(folder, mask_names)
    masks: dict[_Name, list[Path]] = defaultdict(list)
    for file, name in mask_names.items():
        options = _paired_names(file, name, folder)
        masks[next((option for option in options if option in images), options[1])].append(file)
    for name, (image, *namesakes) in images.items():
        own_masks, file = masks.pop(name, []), image.files[0]
        label = lesion_label(folder.folders_of(file))
        if namesakes:
            cause = "shares its name with another image"
            yield from (DataIssue(file=one.files[0], cause=cause, fix="Rename one.") for one in (image, *namesakes))
        elif own_masks or label == NORMAL:
            case = Case(images=(image,), is_volume=len(image.files) > 1, split=folder.split_of(file))
            yield case.with_label(label).with_masks(own_masks)
        else:
            yield has_no_mask(file)
    yield from (mask_without_image(files[0]) for files in masks.values())


def _paired_names(mask: Path, name: _Name, folder: Folder) -> list[_Name]:
    """The names that its image may have. A volume's masks may also fill a folder of that name."""
    may_share_a_folder = folder.is_volume_format(mask) and not folder.as_slices
    return [name, (*name[:-1], without_mask_ending(name[-1])), *[name[:-1]] * may_share_a_folder]


def _images_by_name(folder: Folder, masks: dict[Path, _Name]) -> dict[_Name, list[ImageRef]]:
    """A series has the name of the nearest folder above it that has a mask, unless its slices have their own."""
    names = _names(folder, "image")
    refs = {file: ImageRef((file,)) for file in names}
    masked = {option for file, name in masks.items() for option in _paired_names(file, name, folder)}
    for series in folder.series:
        if all(file in names and names[file] not in masked for file in series):
            folders = names[series[0]][:-1]
            above = (folders[:depth] for depth in range(len(folders), 0, -1))
            names[series[0]] = next((name for name in above if name in masked), folders)
            refs[series[0]] = ImageRef(series)
            for file in series[1:]:
                del names[file]
    images = defaultdict(list)
    for file, name in names.items():
        images[name].append(refs[file])
    return images


def _names(folder: Folder, role: str) -> dict[Path, _Name]:
    """Each file's lower-case path, less the suffix and the folder that gives its role."""
    names = {}
    for file in (*folder.images, *(folder.segmentations if role == "mask" else ())):
        parts = folder.folders_of(file)
        marker = next((index for index in reversed(range(len(parts))) if parts[index] in _ROLES), None)
        if marker is not None and _ROLES[parts.pop(marker)] == role:
            names[file] = (*parts, folded(stem_of(file)))
    return names
