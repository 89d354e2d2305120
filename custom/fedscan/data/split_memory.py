"""Pins each image's and each patient's split once it is trained on, so that adding cases never moves an old one."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedscan.config.home import made_private, splits_folder
from fedscan.config.sections import SplitShares
from fedscan.data.case import Case, Split, UnusableFile
from fedscan.data.decoding import IndexedCase, pixel_fingerprint
from fedscan.data.images import open_image, read_image
from fedscan.errors import DataError
from fedscan.files import write_atomically


class SplitMemory:
    """One file for each dataset and choice of shares."""

    def __init__(self, dataset: Path, shares: SplitShares, afresh: int = 0) -> None:
        place = hashlib.sha256(os.fsencode(dataset.resolve())).hexdigest()[:24]
        name = f"{place}-{shares.validation}-{shares.test}-{shares.seed}{f'-{afresh}' if afresh else ''}.json"
        self._path = made_private(splits_folder(), outside=dataset) / name
        self._splits: dict[str, Split] = {}
        if self._path.exists():
            try:
                self._splits = json.loads(self._path.read_bytes())["splits"]
            except ValueError, KeyError, TypeError:
                raise DataError(
                    f"{self._path}: is damaged. Restore it, or delete it to split {dataset} afresh."
                ) from None

    def of_image(self, item: IndexedCase) -> Split | None:
        split = self._splits.get(item.fingerprint[:32])
        return split or (self._of_middle_slice(item.case) if item.case.is_volume and self._splits else None)

    def of_image_or_patient(self, item: IndexedCase) -> Split | None:
        return self.of_image(item) or (self._splits.get(_patient_key(item)) if item.case.patient else None)

    def pin(self, items: Iterable[IndexedCase]) -> None:
        splits = dict(self._splits)
        for item in items:
            assert item.case.split is not None
            splits[item.fingerprint[:32]] = item.case.split
            if item.case.patient:
                splits[_patient_key(item)] = item.case.split
        if splits != self._splits:
            write_atomically(self._path, json.dumps({"format": 1, "splits": splits}), private=True)

    def _of_middle_slice(self, volume: Case) -> Split | None:
        """A study that took the volume slice by slice has already put it in a split."""
        files = volume.images[0].files
        with suppress(UnusableFile):
            middle = Case.of(files[len(files) // 2], window=volume.window)
            middle = middle.at_frame(open_image(middle.image).frames // 2)
            return self._splits.get(pixel_fingerprint(read_image(middle))[:32])
        return None


def _patient_key(item: IndexedCase) -> str:
    return hashlib.sha256(f"patient {item.case.patient.casefold()}".encode(errors="replace")).hexdigest()[:32]
