"""Writes images as they are read, so that a person can see that they are read rightly."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedscan.data.case import Case
from fedscan.data.drawing import png
from fedscan.data.images import read_mask, read_picture, to_8_bits
from fedscan.data.naming import existing_outputs, frame_stem, output_stems
from fedscan.data.parallel import map_in_parallel
from fedscan.files import refuse_existing


def write_previews(cases: Sequence[Case], folder: Path) -> None:
    stems = output_stems(case.image for case in cases)
    refuse_existing([*existing_outputs(folder, stems.values()), *(folder / f"{stem}.png" for stem in stems.values())])
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def write(index: int) -> None:
        case = cases[index]
        picture, stem = read_picture(case, colour=True), frame_stem(stems[case.image], case.frame)
        shown = to_8_bits(picture.values, picture.window)
        (folder / f"{stem}.png").write_bytes(png(shown[..., ::-1] if shown.ndim == 3 else shown))
        if case.is_marked:
            (folder / f"{stem}_mask.png").write_bytes(png(read_mask(case, shown.shape[:2]) * np.uint8(255)))

    list(map_in_parallel(write, range(len(cases)), crashed=lambda index: None))
