"""A dataset's files, listed once for every layout to look at."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from fedscan.data.cache import Cache
from fedscan.data.case import DataIssue, Split
from fedscan.data.formats.dicom_header import Header, read_header
from fedscan.data.images import format_of
from fedscan.errors import DataError
from fedscan.files import walk_files

SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Folder:
    """Each view of it is worked out when a layout first asks."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.abspath(root.expanduser()))  # noqa: PTH100  Links stay as the user sees them.
        if not self.root.exists():
            raise DataError(f"{root}: there is no such folder or file. Check the path.")
        self._by_lower_case: dict[Path, dict[str, list[Path]]] = {}

    @cached_property
    def files(self) -> list[Path]:
        return walk_files(self.root) if self.root.is_dir() else [self.root]

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.root)

    @cached_property
    def dicom(self) -> dict[Path, Header]:
        """Every DICOM file, image or not."""
        return self.headers_of([file for file, kind in self._formats.items() if kind == "dicom"])

    def headers_of(self, files: list[Path]) -> dict[Path, Header]:
        return dict(zip(files, self.cache.about_files(files, read_header, Header()), strict=True)) if files else {}

    @cached_property
    def images(self) -> list[Path]:
        """Masks among them. Files of records are not, since only their own layout knows what they hold."""
        kinds = self._formats.items()
        return [
            file
            for file, kind in kinds
            if kind not in ("", "records") and (kind != "dicom" or self.dicom[file].is_image)
        ]

    def named(self, pattern: str) -> list[Path]:
        """Files at any depth whose path ends with the regular expression, in any letter case."""
        matcher = re.compile(rf"/(?:{pattern})$", re.IGNORECASE)
        return [file for file in self.files if matcher.search(file.as_posix())]

    def only(self, pattern: str) -> Path:
        first, *others = self.named(pattern)
        if others:
            raise DataError(f"{self.root}: holds both {first} and {others[0]}. Point at one dataset, or remove one.")
        return first

    def folders_of(self, file: Path) -> list[str]:
        """The lower-case names of the folders between the root and a file."""
        return [part.lower() for part in file.parts[len(self.root.parts) : -1]]

    def split_of(self, file: Path) -> Split | None:
        """From a folder such as `train` or `val2017` on the way to it."""
        return next(filter(None, map(split_named, self.folders_of(file))), None)

    def locate(self, base: Path, written: str) -> Path:
        """The file that a table names, though it was typed with backslashes or in another letter case."""
        exact = Path(os.path.normpath(base / written.replace("\\", "/")))
        return exact if os.path.exists(exact) else self._in_any_case(exact)  # noqa: PTH110  It takes overlong names.

    @cached_property
    def _formats(self) -> dict[Path, str]:
        return {file: format_of(file) for file in self.files}

    def _in_any_case(self, path: Path) -> Path:
        parent = self.locate(path.parent, "")
        if parent not in self._by_lower_case:
            self._by_lower_case[parent] = defaultdict(list)
            for entry in parent.iterdir() if os.path.isdir(parent) else ():  # noqa: PTH112
                self._by_lower_case[parent][folded(entry.name)].append(entry)
        matches = self._by_lower_case[parent][folded(path.name)]
        return matches[0] if len(matches) == 1 else path


def folded(name: str) -> str:
    """Equal for names that differ only in letter case, or in how a system stores their accents."""
    return unicodedata.normalize("NFC", name).lower()


def split_named(name: str) -> Split | None:
    return SPLIT_SPELLINGS.get(re.sub(r"[_ -]?(\d{4}|set)$", "", name.lower()))


def unlisted(images: Iterable[Path], listed: set[Path], table: Path) -> Iterator[DataIssue]:
    return (no_row(image, table) for image in images if image not in listed)


def no_row(image: Path, table: Path) -> DataIssue:
    return DataIssue(file=image, cause="has no row in the table", fix=f"Add it to {table.name}, or remove it.")


def mask_without_image(mask: Path) -> DataIssue:
    return DataIssue(file=mask, cause="annotation has no image", fix="Add the image of the same name, or remove this.")
