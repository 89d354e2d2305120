"""A dataset's files, listed once for every layout to look at."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedscan.data.case import Finding
from fedscan.data.images import is_image
from fedscan.errors import DataError
from fedscan.files import walk_files


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.normpath(root.expanduser().absolute()))
        if not self.root.exists():
            raise DataError(f"{root}: there is no such folder or file. Check the path.")
        self.files = walk_files(self.root) if self.root.is_dir() else [self.root]
        self.images = [file for file in self.files if is_image(file)]
        self._by_lower_case: dict[Path, dict[str, list[Path]]] = {}

    def named(self, pattern: str) -> list[Path]:
        """Files at any depth whose lower-case path ends with the glob pattern."""
        return [file for file in self.files if Path(str(file).lower()).match(pattern)]

    def only(self, pattern: str) -> Path:
        first, *others = self.named(pattern)
        if others:
            raise DataError(f"{self.root}: holds both {first} and {others[0]}. Point at one dataset, or remove one.")
        return first

    def locate(self, base: Path, written: str) -> Path:
        """The file that a table names, though it was typed with backslashes or in another letter case."""
        exact = Path(os.path.normpath(base / written.replace("\\", "/")))
        return exact if exact.exists() else self._in_any_case(exact)

    def _in_any_case(self, path: Path) -> Path:
        parent = path.parent if path.parent.exists() else self._in_any_case(path.parent)
        if parent not in self._by_lower_case:
            self._by_lower_case[parent] = defaultdict(list)
            for entry in parent.iterdir() if parent.is_dir() else ():
                self._by_lower_case[parent][entry.name.lower()].append(entry)
        matches = self._by_lower_case[parent][path.name.lower()]
        return matches[0] if len(matches) == 1 else path


def unlisted(images: Iterable[Path], listed: set[Path], table: Path) -> Iterator[Finding]:
    for image in images:
        if image not in listed:
            yield Finding(file=image, cause="has no row in the table", fix=f"Add it to {table.name}, or remove it.")


def mask_without_image(mask: Path) -> Finding:
    return Finding(file=mask, cause="mask has no image", fix="Add the image of the same name, or remove the mask.")
