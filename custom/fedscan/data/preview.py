"""Writes images as they are read, so that a person can see that they are read rightly."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fedscan.data.case import Case
from fedscan.data.drawing import png
from fedscan.data.images import to_8_bits
from fedscan.data.naming import unique_stems
from fedscan.data.survey import read_case
from fedscan.files import refuse_existing


def write_previews(cases: Sequence[Case], folder: Path) -> None:
    stems = unique_stems((case.image for case in cases), endings=("", "_mask"))
    refuse_existing(folder / f"{stem}{ending}.png" for stem in stems.values() for ending in ("", "_mask"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def write(case: Case) -> None:
        image, mask = read_case(case)
        (folder / f"{stems[case.image]}.png").write_bytes(png(to_8_bits(image)))
        if case.masks:
            (folder / f"{stems[case.image]}_mask.png").write_bytes(png(mask * np.uint8(255)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, cases))
