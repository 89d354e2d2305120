"""Names whatever a layout has passed over: files that it did not use, and folders beside a training split."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedscan.config.answers import ANSWERS_FILE
from fedscan.data.cache import PIXEL_FILES
from fedscan.data.case import SYNTHETIC_NOTICE, Case, DataIssue, open_question
from fedscan.data.folder import Folder


def unused_files(listing: Sequence[Case | DataIssue], folder: Folder) -> Iterator[DataIssue]:
    used = {folder.root, folder.root / ANSWERS_FILE, folder.root / SYNTHETIC_NOTICE, *folder.used}
    for item in listing:
        if isinstance(item, Case):
            used.update(*(image.files for image in item.images), item.masks)
        else:
            used.add(item.file)
    if others := [file for file in folder.files if file not in used]:
        beside = {file.with_suffix(end) for file in used for end in PIXEL_FILES.get(file.suffix.lower(), ())}
        for file in (file for file in others if file not in beside):
            fix = "It belongs to no usable case. docs/data.md lists the formats and layouts."
            yield DataIssue(file=file, cause="file is not used", fix=fix, left_out=False)


def unknown_splits(listing: Sequence[Case | DataIssue], folder: Folder) -> Iterator[DataIssue]:
    """Beside `train`, a folder such as `external` may be meant never to be trained on."""
    cases = [item for item in listing if isinstance(item, Case)]
    homes = {
        above.parent
        for parent in {case.image.parent for case in cases if case.split == "train"}
        for above in (parent, *parent.parents)
        if above.is_relative_to(folder.root) and above != folder.root and folder.split_named(above.name) == "train"
    }
    parents = {case.image.parent for case in cases if not case.split} if homes else set[Path]()
    siblings = {above for parent in parents for above in (parent, *parent.parents) if above.parent in homes}
    if names := sorted({path.name.lower() for path in siblings} - set(folder.answers.split_folders)):
        yield which_split(min(siblings), "a folder beside the training split names no split", names)


def which_split(file: Path, cause: str, names: Sequence[str]) -> DataIssue:
    listed = ", ".join("'{}': test".format(name.replace("'", "''")) for name in names)
    return open_question(file, cause, f"split_folders: {{{listed}}}", "Or write train, validation or any.")
