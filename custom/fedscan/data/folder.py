"""A dataset's files, listed once for every layout to look at."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from fedscan.config.answers import Answers
from fedscan.data.cache import Cache
from fedscan.data.case import LESION_LABELS, NORMAL, DataIssue, Split
from fedscan.data.formats.dicom_header import Header, Series, read_header, stack_slices
from fedscan.data.images import format_of, is_slicer_segmentation
from fedscan.data.split_names import compound_names, split_named
from fedscan.errors import DataError
from fedscan.files import walk_files

FEWEST_PATIENT_FOLDERS = 10  # Fewer are more likely classes or batches.


class Folder:
    """Each view of it is worked out when a layout first asks."""

    def __init__(self, root: Path, *, as_slices: bool = False, answers: Answers | None = None) -> None:
        self.answers = answers or Answers()
        self.used: set[Path] = set()  # Tables and annotations that the layout has read.
        self.as_slices = as_slices  # A case for each file, and no whole volumes.
        self.root = Path(os.path.abspath(root.expanduser()))  # noqa: PTH100  Links stay as the user sees them.
        if not self.root.exists():
            raise DataError(f"{root}: there is no such folder or file. Check the path.")
        self._by_lower_case: dict[Path, dict[str, list[Path]]] = {}
        self._format_of = cache(format_of)
        self._headers: dict[Path, Header] = {}

    @cached_property
    def files(self) -> list[Path]:
        return walk_files(self.root) if self.root.is_dir() else [self.root]

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.root)

    @cached_property
    def dicom(self) -> dict[Path, Header]:
        """Every DICOM file, image or not."""
        return self.headers_of(self.files)

    @cached_property
    def series(self) -> list[Series]:
        """The DICOM series that are volumes."""
        return [] if self.as_slices else stack_slices(self.dicom)

    def headers_of(self, files: Iterable[Path]) -> dict[Path, Header]:
        """Of those that are DICOM. They may lie outside the folder."""
        dicom = [file for file in dict.fromkeys(files) if self._format_of(file) == "dicom"]
        if unread := [file for file in dicom if file not in self._headers]:
            self._headers.update(zip(unread, self.cache.about_files(unread, read_header, Header()), strict=True))
        return {file: self._headers[file] for file in dicom}

    @cached_property
    def images(self) -> list[Path]:
        """Masks among them, except in the formats that hold nothing else."""
        return list(filter(self.is_image, self.files))

    @cached_property
    def segmentations(self) -> list[Path]:
        """3D Slicer's."""
        return list(filter(is_slicer_segmentation, self.files))

    def is_image(self, file: Path) -> bool:
        """A file of records is not, since only its own layout knows what it holds."""
        if (kind := self._format_of(file)) == "dicom":
            return self.dicom[file].is_image and self.dicom[file].modality != "RTDOSE"
        return kind not in ("", "records") and not is_slicer_segmentation(file)

    def is_volume_format(self, file: Path) -> bool:
        """NIfTI, NRRD or MetaImage, though any of them may hold a single picture."""
        return self._format_of(file) in ("nifti", "metaimage")

    def named(self, pattern: str) -> list[Path]:
        """Files at any depth whose path ends with the regular expression, in any letter case."""
        matcher = re.compile(rf"/(?:{pattern})$", re.IGNORECASE)
        return [file for file in self.files if matcher.search(str(file))]

    def take(self, pattern: str) -> list[Path]:
        """As `named`, for files that the layout goes on to read."""
        self.used.update(files := self.named(pattern))
        return files

    def only(self, pattern: str) -> Path:
        first, *others = self.take(pattern)
        if others:
            raise DataError(f"{self.root}: holds both {first} and {others[0]}. Point at one dataset, or remove one.")
        return first

    def folders_of(self, file: Path) -> list[str]:
        """The lower-case names of the folders between the root and a file. `train_masks` counts as two."""
        names = map(str.lower, file.parts[len(self.root.parts) : -1])
        return [part for name in names for part in self._compounds.get(name, (name,))]

    @cached_property
    def _compounds(self) -> dict[str, tuple[str, ...]]:
        paths = {file.parts[len(self.root.parts) : -1] for file in self.files}
        return compound_names({name.lower() for names in paths for name in names})

    def split_of(self, file: Path) -> Split | None:
        """From a folder such as `train` or `val2017` on the way to it."""
        return next(filter(None, map(self.split_named, self.folders_of(file))), None)

    def split_named(self, name: str) -> Split | None:
        name = self.answers.split_folders.get(name.lower(), name.lower())
        return split_named(self._compounds.get(name, (name,))[0])

    def locate(self, base: Path, written: str) -> Path:
        """The file that a table names, though it was typed with backslashes or in another letter case."""
        exact = Path(os.path.normpath(base / written.replace("\\", "/")))
        return exact if os.path.exists(exact) else self._in_any_case(exact)  # noqa: PTH110  It takes overlong names.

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


def lesion_label(folders: Iterable[str]) -> str:
    """From a folder such as `benign` on the way to a file."""
    return next((name for name in folders if name in (NORMAL, *LESION_LABELS)), "")


def unlisted(images: Iterable[Path], listed: set[Path], table: Path) -> Iterator[DataIssue]:
    return (no_row(image, table) for image in images if image not in listed)


def no_row(image: Path, table: Path) -> DataIssue:
    return DataIssue(file=image, cause="has no row in the table", fix=f"Add it to {table.name}, or remove it.")


def has_no_mask(image: Path) -> DataIssue:
    return DataIssue(file=image, cause="has no mask", fix="Add one, all black if there is no lesion.")


def mask_without_image(mask: Path) -> DataIssue:
    return DataIssue(file=mask, cause="annotation has no image", fix="Add the image of the same name, or remove this.")
