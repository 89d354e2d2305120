"""YOLO: `labels/X.txt` for `images/X.png`, or beside it. An empty or missing file means no objects."""

from collections.abc import Iterator
from pathlib import Path

from fedscan.config.document import read_document
from fedscan.data.case import Case, DataIssue, Region, UnusableFile
from fedscan.data.folder import Folder, folded, mask_without_image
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
    labels, names, used = _label_files(folder), _class_names(folder), set()
    for image in folder.images:
        used.add(file := labels.get(_name(image, folder)))
        try:
            lines = filter(str.strip, read_text(file, limit_mb=50).splitlines()) if file else ()
            yield marked_case(image, (_region(line, read_shape(image), names, file or image) for line in lines), folder)
        except UnusableFile as error:
            yield error.issue
    yield from (
        mask_without_image(file) for file in labels.values() if file not in used and "labels" in folder.folders_of(file)
    )


def _label_files(folder: Folder) -> dict[tuple[str, ...], Path]:
    lists = set(folder.named(_CLASS_LISTS))
    return {_name(file, folder): file for file in folder.named(r"[^/]+\.txt") if file not in lists}


def _name(file: Path, folder: Folder) -> tuple[str, ...]:
    return (*(name for name in folder.folders_of(file) if name not in ("images", "labels")), folded(stem_of(file)))


def _class_names(folder: Folder) -> dict[int, str] | None:
    for file in folder.named(r"[^/]+\.ya?ml"):
        if names := read_document(file).get("names"):
            try:
                return (
                    {int(key): name for key, name in names.items()}
                    if isinstance(names, dict)
                    else dict(enumerate(names))
                )
            except ValueError:
                raise DataError(f"{file}: 'names' must be a list, or map class numbers to names.") from None
    for file in folder.named(_CLASS_LISTS):
        return dict(enumerate(filter(str.strip, read_text(file, limit_mb=1).splitlines())))
    return None


def _region(line: str, shape: tuple[int, int], names: dict[int, str] | None, file: Path) -> Region:
    try:
        kind, *fractions = map(float, line.replace(",", ".").split())
        label = names[int(kind)] if names else f"class {int(kind)}"
        if not all(-0.01 <= fraction <= 1.01 for fraction in fractions):
            raise ValueError
        values = [fraction * shape[1 - index % 2] for index, fraction in enumerate(fractions)]
        if len(values) >= 6 and len(values) % 2 == 0:
            return Region("outline", (tuple(values),), label.strip().lower())
        x, y, width, height = values[:4] if len(values) == 5 else values  # A fifth value is a confidence.
    except (ValueError, KeyError, OverflowError):
        fix = "Write a listed class from 0, then the centre and size as fractions."
        raise UnusableFile(file, "a line is not a YOLO box", fix, line[:60]) from None
    return box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, file)
