"""One file for each way that a dataset can lie on disk.

A layout has `recognises(folder) -> bool`, `list_cases(folder) -> Iterable[Case | Finding]`, and optionally a
`PRECEDENCE`: the lowest of those that recognise a folder reads it. Published sets leave it at 0.
"""

from pathlib import Path

from fedscan import registry
from fedscan.config.site import Dataset
from fedscan.config.study import Study
from fedscan.data.case import Case, Finding
from fedscan.data.folder import Folder
from fedscan.data.survey import Prepare, Survey, survey
from fedscan.errors import DataError


def recognise(data: Path) -> tuple[str, list[Case | Finding]]:
    """The layout's name and its listing. No image is decoded, so this is quick."""
    folder = Folder(data)
    layouts = {name: registry.load(__name__, name) for name in registry.registered(__name__)}
    for name, layout in sorted(layouts.items(), key=lambda item: getattr(item[1], "PRECEDENCE", 0)):
        if layout.recognises(folder):
            if listing := list(layout.list_cases(folder)):
                return name, listing
            raise DataError(f"{data}: has the {name} layout, but lists no case. Add at least one.")
    found = f"{len(folder.images)} images, but in no layout that fedscan knows" if folder.images else "no images"
    raise DataError(
        f"{data}: holds {found}. Point at the folder of one dataset, with images/ and masks/ or a manifest.csv in it."
    )


def survey_dataset(dataset: Dataset, study: Study, prepare: Prepare | None = None) -> Survey:
    return survey(recognise(dataset.path)[1], study.split, prepare)
