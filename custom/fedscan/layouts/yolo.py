"""YOLO: `labels/X.txt` for `images/X.png`, or beside it. An empty or missing file means no objects."""

from collections.abc import Iterator
from pathlib import Path

from fedscan.config.document import read_document
from fedscan.data.case import Case, DataIssue, Region, UnusableFile, all_empty
from fedscan.data.folder import Folder, folded, lesion_label, mask_without_image
from fedscan.data.images import read_shape, stem_of
from fedscan.errors import DataError
from fedscan.files import read_text
from fedscan.layouts._boxes import box, marked_case

PRECEDENCE = 1
_CLASS_LISTS = r"classes\.txt|obj\.names"


def recognises(folder: Folder) -> bool:
    labels = _label_files(folder)
    has_signs = folder.named(rf"labels/.+\.txt|data\.ya?ml|{_CLASS_LISTS}")
    return bool(labels and has_signs) and any(_name(image, folder) in labels for image in folder.images)


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    labels, (names, has_keypoints) = _label_files(folder), _description(folder)
    files = {image: labels.get(_name(image, folder)) for image in folder.images}
    folder.used.update(filter(None, files.values()))
    strays = {folded(file.stem): file for file in labels.values() if file not in folder.used}
    labelled_folders = {image.parent for image, file in files.items() if file}
    is_marked = False
    for image, file in files.items():
        try:
            if not file and (folded(stem_of(image)) in strays or _is_unlabelled(image, labelled_folders, folder)):
                fix = "Put its file where the others' are, or add an empty one if it is normal."
                raise UnusableFile(image, "has no label file in the matching folder", fix)
            lines = list(filter(str.strip, read_text(file, limit_mb=50).splitlines())) if file else []
            is_marked |= bool(lines)
            regions = (_region(line, read_shape(image), names, file or image, has_keypoints) for line in lines)
            yield marked_case(image, regions, folder)
        except UnusableFile as error:
            yield error.issue
    yield from (
        mask_without_image(file) for file in labels.values() if file not in folder.used and _is_in_labels(file, folder)
    )
    if not (is_marked or folder.answers.all_normal):
        yield all_empty(next(filter(None, files.values())))


def _is_in_labels(file: Path, folder: Folder) -> bool:
    return any("label" in name for name in folder.folders_of(file))


def _is_unlabelled(image: Path, labelled_folders: set[Path], folder: Folder) -> bool:
    """A whole split with no label file was not annotated. Elsewhere, a missing file means a normal image."""
    return (
        image.parent not in labelled_folders
        and any(map(folder.split_named, folder.folders_of(image)[-2:]))
        and not lesion_label(folder.folders_of(image))
    )


def _label_files(folder: Folder) -> dict[tuple[str, ...], Path]:
    lists = set(folder.named(_CLASS_LISTS))
    return {_name(file, folder): file for file in folder.named(r"[^/]+\.txt") if file not in lists}


def _name(file: Path, folder: Folder) -> tuple[str, ...]:
    return (*(name for name in folder.folders_of(file) if name not in ("images", "labels")), folded(stem_of(file)))


def _description(folder: Folder) -> tuple[dict[int, str] | None, bool]:
    """The classes' names, and whether keypoints follow each box."""
    for file in folder.named(r"[^/]+\.ya?ml"):
        if names := (keys := read_document(file)).get("names"):
            folder.used.add(file)
            try:
                numbered = names.items() if isinstance(names, dict) else enumerate(names)
                return {int(key): name for key, name in numbered}, "kpt_shape" in keys
            except ValueError:
                raise DataError(f"{file}: 'names' must be a list, or map class numbers to names.") from None
    for file in folder.take(_CLASS_LISTS):
        return dict(enumerate(filter(str.strip, read_text(file, limit_mb=1).splitlines()))), False
    return None, False


def _region(line: str, shape: tuple[int, int], names: dict[int, str] | None, file: Path, has_keypoints: bool) -> Region:
    try:
        kind, *fractions = map(float, line.replace(",", ".").split())
        fractions = fractions[:4] if has_keypoints else fractions
        label = names[int(kind)] if names else f"class {int(kind)}"
        if not all(-0.01 <= fraction <= 1.01 for fraction in fractions):
            raise ValueError
        values = [fraction * shape[1 - index % 2] for index, fraction in enumerate(fractions)]
        if len(values) >= 6 and len(values) % 2 == 0:
            return Region("polygons", (tuple(values),), label.strip().lower())
        x, y, width, height = values[:4] if len(values) == 5 else values  # A fifth value is a confidence.
    except ValueError, KeyError, OverflowError:
        fix = "Write a listed class from 0, then the centre and size as fractions."
        raise UnusableFile(file, "a line is not a YOLO box", fix, line[:60]) from None
    return box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, file)
