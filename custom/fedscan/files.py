"""Reading and writing files safely."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from fedscan.errors import DataError, FedscanError

_MOST_FILES, _DEEPEST = 2_000_000, 50
_UNDECODED = re.compile("[\udc80-\udcff]")
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}


def read_text(path: Path, *, limit_mb: int) -> str:
    """Text as editors and spreadsheets save it."""
    refuse_larger(path, limit_mb=limit_mb)
    readings = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    if not readings:
        raise FedscanError(f"{path}: is not a text file. Save it as UTF-8.")
    return str(min(readings, key=lambda reading: reading.encoding == "cp1252"))  # Nearly any bytes pass for it.


def refuse_larger(path: Path, *, limit_mb: int) -> None:
    if path.stat().st_size > limit_mb * 2**20:
        raise FedscanError(f"{path}: is larger than the limit of {limit_mb} MB. Check that it is the right file.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write. It takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, *, private: bool = False) -> None:
    with replacing(path) as draft:
        draft.touch(0o600 if private else 0o666)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def private_folder(folder: Path) -> Path:
    """A folder that only its owner can enter, whether it is new or was there already."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


@contextmanager
def private_files() -> Iterator[None]:
    """Whatever is made meanwhile, by any library, is for its owner alone."""
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)


def refuse_occupied(folder: Path, besides: Collection[str] = ()) -> None:
    if folder.exists() and (not folder.is_dir() or any(entry.name not in besides for entry in folder.iterdir())):
        raise FedscanError(
            f"{folder}: already exists, and nothing is overwritten. Name a new folder, or move this one."
        )


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in filter(Path.exists, paths):
        raise FedscanError(f"{path}: already exists, and nothing is overwritten. Name another place, or move it.")


def walk_files(root: Path) -> list[Path]:
    """Every file below `root` in a fixed order, without hidden files and system litter."""
    found: list[Path] = []
    seen: set[Path] = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in seen:  # A link can lead back to its own parent.
            subfolders.clear()
            continue
        seen.add(real)
        if len(found) > _MOST_FILES or len(Path(folder).parts) > len(root.parts) + _DEEPEST:
            raise DataError(f"{root}: has over {_MOST_FILES:,} files or {_DEEPEST} levels. Name one dataset's folder.")
        subfolders[:] = sorted(filter(_is_wanted, subfolders))
        found += [Path(folder, name) for name in sorted(filter(_is_wanted, names))]
    for file in (file for file in found if _UNDECODED.search(str(file))):
        raise DataError(f"{os.fsencode(file)!r}: the name is not UTF-8, as happens in old archives. Rename it.")
    return found


def _is_wanted(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _LITTER
