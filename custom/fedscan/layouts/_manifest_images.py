"""The images that a manifest's row names: a file or a DICOM series for each channel."""

import os
from collections import defaultdict
from pathlib import Path

from fedscan.data.case import SEPARATOR, ImageRef, UnusableFile
from fedscan.data.folder import Folder
from fedscan.data.formats.dicom_header import Series, stack_slices
from fedscan.data.manifest import items_in
from fedscan.data.tables import Row, number
from fedscan.errors import DataError
from fedscan.files import walk_files
from fedscan.layouts._channels import Channels


class ManifestImages:
    """Reads each folder once, however many rows name a series in it."""

    def __init__(self, table: Path, folder: Folder) -> None:
        self._table, self._folder = table, folder
        self._by_folder: dict[Path, dict[str, list[Series]]] = {}
        self.damaged: set[Path] = set()  # DICOM files in those folders that belong to no series.

    def of(self, row: Row) -> Channels:
        places = self._places(row)
        stacks = stack_slices(self._folder.headers_of(places)) if len(places) > 1 else []
        if stacks and len(stacks[0]) == len(places):  # They are one series' slices, and no channels.
            return (ImageRef(stacks[0], name=row["channel_names"].lower()),)
        if len(places) == 1:
            places *= len(items_in(row["channel_frames"])) or 1
        names, frames, uids = (self._each(row, name, places) for name in ("channel_names", "channel_frames", "series"))
        chosen = [self._folder.locate(places[0], name) for name in items_in(row["slice_files"])]
        return tuple(
            ImageRef(
                self._series(place, uid, chosen) if os.path.isdir(place) else (place,),  # noqa: PTH112
                int(number(frame or row["frame"], self._table)) if frame or row["frame"] else None,
                name.lower(),
            )
            for place, name, frame, uid in zip(places, names, frames, uids, strict=True)
        )

    def _places(self, row: Row) -> list[Path]:
        def located(cell: str) -> list[Path]:
            whole = self._folder.locate(self._table.parent, cell)
            if SEPARATOR not in cell or os.path.exists(whole):  # noqa: PTH110  It takes overlong names.
                return [whole]
            return [self._folder.locate(self._table.parent, name) for name in items_in(cell)]

        images = located(row["image"])
        channels = located(row["channels"]) if row["channels"] else images
        if channels[: len(images)] != images:
            raise DataError(
                f"{self._table}: the channels of {row['image']} do not start with that image. "
                f"List all of its files there, joined by '{SEPARATOR}', or rename the column."
            )
        return channels

    def _each(self, row: Row, column: str, places: list[Path]) -> list[str]:
        """A column's value for each channel."""
        # Beside files, a column named 'series' is the table's own business.
        if not row[column] or (column == "series" and not any(map(os.path.isdir, places))):
            return [""] * len(places)
        if len(values := [value.strip() for value in row[column].split(SEPARATOR)]) != len(places):
            raise DataError(
                f"{self._table}: {row['image']} has {len(places)} channels, and {len(values)} under '{column}'. "
                f"Give one for each, joined by '{SEPARATOR}'."
            )
        return values

    def _series(self, place: Path, uid: str, chosen: list[Path]) -> Series:
        if not chosen and place not in self._by_folder:
            self._by_folder[place] = self._by_uid(walk_files(place))
        by_uid = self._by_uid(chosen) if chosen else self._by_folder[place]
        match by_uid.get(uid, []) if uid else [series for found in by_uid.values() for series in found]:
            case [series]:
                return series
            case []:
                fix = "Name the folder of a series of three or more slices, or give each image a row."
                raise UnusableFile(place, "folder holds no such DICOM series", fix, uid)
            case _:
                fix = "Give its UID in a 'series' column, or its files in a 'slice_files' column."
                raise UnusableFile(place, "folder holds several DICOM series", fix, ", ".join(list(by_uid)[:5]))

    def _by_uid(self, files: list[Path]) -> dict[str, list[Series]]:
        headers, found = self._folder.headers_of(files), defaultdict(list)
        self.damaged.update(file for file, header in headers.items() if header.is_image and not header.series)
        for series in stack_slices(headers):
            found[headers[series[0]].series].append(series)
        return found
