"""`images/` beside `masks/`, paired by name. Folders named train, val or test, above or below, give the split."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fedscan.config.answers import NONE
from fedscan.config.target import LESION
from fedscan.data.case import NORMAL, Case, DataIssue, ImageRef, LabelMapRef, Structure, open_question
from fedscan.data.folder import Folder, folded, has_no_mask, lesion_label, mask_without_image
from fedscan.data.images import stem_of
from fedscan.data.split_names import SPLIT_SPELLINGS, split_within, words_in
from fedscan.layouts._mask_names import MASK_FOLDERS, identity, is_called_a_mask, without_mask_ending

PRECEDENCE = 2

_IMAGE_FOLDERS = {"images", "image", "imgs", "img", "imagestr", "input", "original", "originals"}

_Name = tuple[str, ...]


class _File(NamedTuple):
    name: _Name  # Its lower-case path, less the suffix and the folder that gives its role.
    home: str  # That folder.


def recognises(folder: Folder) -> bool:
    images, masks = _by_role(folder)
    if any(own.home in MASK_FOLDERS for own in masks.values()) and any(own.home for own in images.values()):
        return True
    return any(_paired(masks, {own.name for own in images.values()}, folder).values())


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    image_files, mask_files = _by_role(folder)
    images = _images_by_name(folder, image_files, mask_files)
    masks: dict[_Name, dict[Path, str]] = defaultdict(dict)
    for file, found in _paired(mask_files, set(images), folder).items():
        name, structure = found or (mask_files[file].name, "")
        masks[name][file] = structure
    structures = sorted({structure for name in images for structure in masks.get(name, {}).values()})
    yield from _rival_folders(masks, mask_files)
    for name, (image, *namesakes) in images.items():
        own, file = masks.pop(name, {}), image.files[0]
        label = lesion_label(folder.folders_of(file))
        if namesakes:
            cause = "shares its name with another image"
            yield from (DataIssue(file=one.files[0], cause=cause, fix="Rename one.") for one in (image, *namesakes))
        elif own or label == NORMAL:
            case = Case(images=(image,), is_volume=len(image.files) > 1, split=folder.split_of(file)).with_label(label)
            named = [Structure(each or LESION, (), structures.index(each) + 1) for each in own.values()]
            meaning = LabelMapRef(tuple(own), tuple(named) if len(structures) > 1 else ())
            yield replace(case, label_map=meaning if own else None)
        else:
            yield has_no_mask(file)
    yield from (mask_without_image(next(iter(files))) for files in masks.values())


def _by_role(folder: Folder) -> tuple[dict[Path, _File], dict[Path, _File]]:
    """The images and the masks. With no folder called `images`, the images are all the rest."""
    images, masks, rest = (dict[Path, _File]() for _ in range(3))
    places: dict[Path, tuple[list[str], str, bool]] = {}
    for file in (*folder.images, *folder.segmentations):
        if (parent := file.parent) not in places:
            places[parent] = _place(folder.folders_of(file), folder)
        parts, home, is_mask = places[parent]
        own = _File((*parts, folded(stem_of(file))), home)
        if is_mask:
            masks[file] = own
        elif folder.is_image(file):
            (images if home else rest)[file] = own
    if (chosen := folder.answers.mask_names) in {own.home for own in masks.values()} - {NONE}:
        masks = {file: own for file, own in masks.items() if own.home == chosen}
    if images or not masks:
        return images, masks
    shared = {name for own in masks.values() for name in own.name[:-1]}
    if len({name for own in rest.values() for name in own.name[:-1]} - shared) > 1:
        return rest, masks
    return {
        file: _File((*filter(shared.__contains__, own.name[:-1]), own.name[-1]), "") for file, own in rest.items()
    }, masks


def _place(parts: list[str], folder: Folder) -> tuple[list[str], str, bool]:
    """The folders around the nearest that gives a role, that folder, and whether it holds masks."""
    for index, name in reversed(list(enumerate(parts))):
        is_mask = name in MASK_FOLDERS or is_called_a_mask(name, folder)
        if is_mask or not _IMAGE_FOLDERS.isdisjoint(words_in(name)[-1:]):
            return parts[:index] + parts[index + 1 :], name, is_mask
    return parts, "", False


def _paired(masks: dict[Path, _File], images: set[_Name], folder: Folder) -> dict[Path, tuple[_Name, str] | None]:
    """Each mask's image, and whatever else its path says, which may name a structure."""
    found: dict[Path, tuple[_Name, str] | None] = {}
    for file, (name, home) in masks.items():
        is_plain = folder.is_volume_format(file) or home in (*MASK_FOLDERS, folder.answers.mask_names)
        same = next((option for option in _paired_names(file, name, folder) if option in images), None)
        found[file] = (same, "" if is_plain else " ".join(identity(home))) if same else None
    if any(found.values()):  # Beside exact names, `3_old` is a stray and no structure.
        return found
    by_words: dict[_Name, list[_Name]] = defaultdict(list)
    for image in images if masks else ():
        by_words[_whose(image[-1])].append(image)
    return {file: _by_words(file, own.name, by_words, folder) for file, own in masks.items()}


def _by_words(mask: Path, name: _Name, images: dict[_Name, list[_Name]], folder: Folder) -> tuple[_Name, str] | None:
    """The one image whose words the mask's name starts with. A number among the rest is no structure's name."""
    words = _whose(name[-1])
    for end in range(len(words), 0, -1):
        if len(fitting := [image for image in images.get(words[:end], ()) if set(image[:-1]) <= set(name[:-1])]) == 1:
            rest = " ".join([*(part for part in name[:-1] if part not in fitting[0][:-1]), *words[end:]])
            is_a_name = not (folder.is_volume_format(mask) or re.search(r"\d", rest) or split_within(rest))
            return (fitting[0], rest) if is_a_name or not rest else None
    return None


def _whose(stem: str) -> _Name:
    """Equal for `img_3` and `mask_3`, and for `21_training` and `21_manual1`."""
    words = words_in(stem)
    words = words[:-1] if words[-2:-1] == ["manual"] else words
    return tuple(word for word in identity(" ".join(words)) if word not in SPLIT_SPELLINGS)


def _rival_folders(masks: dict[_Name, dict[Path, str]], files: dict[Path, _File]) -> Iterator[DataIssue]:
    for own in (own for own in masks.values() if len(own) > 1):
        if len(homes := {(files[file].home, structure) for file, structure in own.items()}) > len(set(own.values())):
            first, other = max(homes)[0].replace("'", "''"), min(homes)[0]
            fix = f"Or write {other}. To learn both, name each after its structure, as in liver_masks."
            yield open_question(next(iter(own)), "two folders hold masks for one image", f"mask_names: '{first}'", fix)
            return


def _paired_names(mask: Path, name: _Name, folder: Folder) -> list[_Name]:
    """The names that its image may have. A volume's masks may also fill a folder of that name."""
    may_share_a_folder = folder.is_volume_format(mask) and not folder.as_slices
    return [name, (*name[:-1], without_mask_ending(name[-1])), *[name[:-1]] * may_share_a_folder]


def _images_by_name(folder: Folder, images: dict[Path, _File], masks: dict[Path, _File]) -> dict[_Name, list[ImageRef]]:
    """A series has the name of the nearest folder above it that has a mask, unless its slices have their own."""
    names = {file: own.name for file, own in images.items()}
    refs = {file: ImageRef((file,)) for file in names}
    masked = {option for file, own in masks.items() for option in _paired_names(file, own.name, folder)}
    for series in folder.series:
        if all(file in names and names[file] not in masked for file in series):
            folders = names[series[0]][:-1]
            above = (folders[:depth] for depth in range(len(folders), 0, -1))
            names[series[0]] = next((name for name in above if name in masked), folders)
            refs[series[0]] = ImageRef(series)
            for file in series[1:]:
                del names[file]
    by_name = defaultdict(list)
    for file, name in names.items():
        by_name[name].append(refs[file])
    return by_name
