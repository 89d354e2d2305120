"""What a file's name says of its case and channel, and an output name for each case that no other has."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from fedscan.data.case import Case, ImageRef
from fedscan.data.images import stem_of

# Names of files and folders that say what they hold, and not whose it is.
IMAGE_WORDS = frozenset(("data", "dcm", "dicom", "image", "images", "imaging", "img", "scan", "vol", "volume"))
CHANNEL_WORD = re.compile(r"t[12](w|c|ce|gd|n|f|pre|post)?|flair|adc|dwi|hbv|pd|swi|ct|ctres|pet|pt|suv|mri?", re.I)

_ENDING = re.compile(r"_(frame\d{4,}|mask|overlay|saliency|gradcam|boxes|seg|sr)$")  # What an output adds to its stem.
_CLASS_ENDING = re.compile(r"(?<=_mask)_.+")


def numbered_channel(file: Path) -> tuple[str, int] | None:
    """The case and the channel in nnU-Net's `CASE_0001`."""
    match = re.fullmatch(r"(.+)_([0-9]{4})", stem_of(file))
    return (match[1], int(match[2])) if match else None


def named_channel(file: Path) -> tuple[str, str]:
    """The case and the channel in `CASE_flair`. A bare `flair` names no case."""
    *case, channel = re.split(r"[_-](?=[^_-]+$)", stem_of(file))
    return "".join(case), channel.lower()


def place_of(image: ImageRef) -> Path:
    """Its file, or the folder of its series."""
    return image.files[0] if len(image.files) == 1 else Path(os.path.commonpath(image.files))


def output_stems(images: Iterable[Path]) -> dict[Path, str]:
    """An image keeps its stem unless that is taken in any letter case, or is the name of another's output."""
    return _distinct({image: stem_of(image) for image in images})


def case_stems(cases: Iterable[Case]) -> dict[Case, str]:
    """As `output_stems`, but without channel endings. A series has its folder's name, and a single frame its number."""
    wholes = {case: tuple(image.files for image in case.images) for case in cases}
    distinct = {whole: case for case, whole in wholes.items()}.values()
    numbered = Counter((case.image.parent, found[0]) for case in distinct if (found := numbered_channel(case.image)))
    names = _told_apart({case: _name_of(case, numbered) for case in distinct})
    stems = _distinct({wholes[case]: name for case, name in names.items()})
    return {case: frame_stem(stems[whole], None if case.is_volume else case.frame) for case, whole in wholes.items()}


def frame_stem(stem: str, frame: int | None) -> str:
    return stem if frame is None else f"{stem}_frame{frame:04}"


def existing_outputs(folder: Path, stems: Iterable[str]) -> list[Path]:
    wanted = {stem.casefold() for stem in stems}
    names = {file: Path(file.name.casefold().removesuffix(".gz")).stem for file in folder.glob("*")}
    return [
        file
        for file, name in names.items()
        if _is_output_of(name, wanted) or _is_output_of(_CLASS_ENDING.sub("", name), wanted)
    ]


def _name_of(case: Case, numbered: Counter[tuple[Path, str]]) -> str:
    if len(case.images[0].files) > 1:
        return place_of(case.images[0]).name
    has_channel_files = len({image.files for image in case.images}) > 1
    name, channel = numbered_channel(case.image) or ("", None)
    # Among scan_0000, scan_0001… as cases of their own, the first has no channel ending.
    if channel == 0 and (has_channel_files or (case.is_volume and numbered[case.image.parent, name] == 1)):
        return name
    if has_channel_files and len(shared := {named_channel(image.files[0])[0] for image in case.images}) == 1:
        return shared.pop() or case.image.parent.name
    return stem_of(case.image)


def _told_apart(names: dict[Case, str]) -> dict[Case, str]:
    """Series and generic names that repeat take their folders' names: `017/ct.nii.gz` is `017`, or else `017_ct`."""
    namesakes = defaultdict(list)
    for case, name in names.items():
        if _is_generic(name) or len(case.images[0].files) > 1:
            namesakes[name.casefold()].append(case)
    folders: dict[Case, str] = {}
    for cases in (cases for cases in namesakes.values() if len(cases) > 1):
        folders.update(zip(cases, _folder_names([place_of(case.images[0]).parent for case in cases]), strict=True))
    uses = Counter(folders.values())
    return names | {
        case: folder if uses[folder] == 1 and _is_generic(names[case]) else f"{folder}_{names[case]}"
        for case, folder in folders.items()
        if folder
    }


def _is_generic(name: str) -> bool:
    return name.lower() in IMAGE_WORDS or bool(CHANNEL_WORD.fullmatch(name))


def _folder_names(folders: Sequence[Path]) -> list[str]:
    """As few of each path's last folders as tell the paths apart. Empty if they are all one."""
    depth = 0
    while len({folder.parts[::-1][:depth] for folder in folders}) < len(set(folders)):
        depth += 1
    return ["_".join(folder.parts[1:][-depth:]) if depth else "" for folder in folders]


def _distinct[Key: Hashable](plain: dict[Key, str]) -> dict[Key, str]:
    everyone = {stem.casefold() for stem in plain.values()}
    stems, taken, copies = {}, set(), Counter[str]()
    for key, stem in plain.items():
        while (
            stem.casefold() in taken
            or _is_output_of(stem, everyone)
            or (stem != plain[key] and stem.casefold() in everyone)
        ):
            copies[plain[key]] += 1
            stem = f"{plain[key]}-{copies[plain[key]] + 1}"
        taken.add(stem.casefold())
        stems[key] = stem
    return stems


def _is_output_of(name: str, stems: set[str]) -> bool:
    name = name.casefold()
    while name != (name := _ENDING.sub("", name)):
        if name in stems:
            return True
    return False
