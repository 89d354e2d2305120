"""Writes a generator's samples as a dataset, with every file marked as synthetic."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from fedscan.data.case import SYNTHETIC_NOTICE, Case
from fedscan.data.manifest import write_manifest
from fedscan.errors import StudyError, suggest
from fedscan.tasks.generation.module import GanModule

_NOTICE = "Synthetic image, drawn by a fedscan generator. It shows no patient, but may resemble training images."
_AT_ONCE = 500


def write_samples(task: GanModule, site: str, out: Path, *, count: int, seed: int, label: str | None) -> Iterator[Path]:
    index = task.card.network.sites.index(site)
    if not (known := [name for name, share in task.class_shares(index).items() if share]):
        raise StudyError(f"Site {site} took no part in training this generator. Name another.")
    if label is not None and label not in known:
        fix = suggest(label, known) if any(known) else "Leave out --label."
        raise StudyError(f"Site {site} has no images labelled '{label}'. {fix}")
    (out / "masks" if task.inference.draws_masks else out).mkdir(parents=True, exist_ok=True)
    (out / SYNTHETIC_NOTICE).write_text(f"{_NOTICE}\n")
    text, cases = PngImagePlugin.PngInfo(), list[Case]()
    text.add_text("Description", _NOTICE)
    while len(cases) < count:
        part_seed = int(np.random.SeedSequence([seed, len(cases)]).generate_state(1)[0])
        for image, name in zip(
            *task.draw(index, min(_AT_ONCE, count - len(cases)), seed=part_seed, label=label), strict=True
        ):
            file = Path(f"synthetic-{site}-{len(cases) + 1:06}.png")
            files = [file, "masks" / file][: len(image)]
            for path, values in zip(files, (image[0], image[-1] > 0.5), strict=False):
                Image.fromarray(np.rint(values * 255).astype(np.uint8)).save(out / path, pnginfo=text, compress_level=1)
            cases.append(Case.of(image=file, masks=tuple(files[1:]), label=name))
            yield out / file
    write_manifest(out / "manifest.csv", cases)
