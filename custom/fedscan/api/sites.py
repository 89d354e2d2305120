"""Settles which simulated site reads which data."""

import json
from collections.abc import Mapping
from pathlib import Path

from fedscan.config.answers import ANSWERS_FILE
from fedscan.config.cohort import Cohort
from fedscan.config.document import is_edge
from fedscan.config.site import Dataset, load_site_file, refuse_bad_site_names, refuse_site_count
from fedscan.config.study import Study
from fedscan.errors import DataError, FedscanError, StudyError
from fedscan.federation.job import Job
from fedscan.files import write_atomically

_NEVER_PINNED = 10**9


def named_sites(sites: Mapping[str, str | Path], study: Study) -> dict[str, Dataset]:
    """Looks at each folder without decoding it, so that a wrong path is refused at once."""
    refuse_bad_site_names(list(sites))
    for name in filter(is_edge, sites):
        raise StudyError(f"A site with data cannot be named '{name}', which is an edge's name. Rename it.")

    from fedscan.layouts import recognise

    datasets = {}
    for name, data in sites.items():
        try:
            datasets[name] = dataset_at(data, study.dataset)
            recognise(datasets[name].path, slices=True, answers=datasets[name].answers())
        except FedscanError as error:
            raise DataError(f"Site {name}: {error}") from None
    return datasets


def with_shared_images(job: Job) -> Job:
    """Compares the sites' images, which only a simulation can. The sites then find them decoded."""
    from fedscan.federation.simulation.shared_images import shared_images
    from fedscan.layouts import index_dataset

    assert job.simulation
    shared = {}
    for stage in (stage for stage in job.stages.values() if not stage.trial and len(job.sites) > 1):
        indexes = {}
        for name, dataset in sorted(job.simulation.sites.items()):
            try:
                indexes[name] = index_dataset(dataset, stage.study.cohort)
            except FedscanError:  # The site says why.
                continue
        if not (found := shared_images(indexes)):
            break
        shared[stage.fold] = found
    return job.model_copy(update={"simulation": job.simulation.model_copy(update={"shared": shared})})


def dataset_at(data: str | Path, name: str) -> Dataset:
    """DATA is a folder or a manifest, or a site file that names one, with its label map and exclusions."""
    path = Path(data).expanduser().absolute()
    return load_site_file(path).offer(name) if path.suffix.lower() in (".yaml", ".yml") else Dataset(path=path)


def dealt_sites(count: int, folder: Path) -> dict[str, Dataset]:
    """Where `write_deal` will put each site's manifest."""
    refuse_site_count(count)
    return {f"site-{number}": Dataset(path=folder / f"site-{number}.csv") for number in range(1, count + 1)}


def write_deal(data: Path, sites: Mapping[str, Dataset], study: Study, skew: float) -> None:
    from fedscan.data.case import Case
    from fedscan.data.index import build_index
    from fedscan.data.manifest import write_findings, write_manifest
    from fedscan.data.partition import partition
    from fedscan.layouts import recognise

    if not 0 <= skew < 1:
        raise StudyError(f"The skew cannot be {skew}. Use 0 for even sites, up to 0.99 for very uneven ones.")
    source = dataset_at(data, study.dataset)
    answers = source.answers()
    listing = recognise(source.path, slices=study.takes_slices, answers=answers)[1]
    listed = [item for item in listing if isinstance(item, Case)]
    if source.label_map or source.unannotated or source.exclude_patients:
        raise StudyError(f"{data}: only its path and its answers can be dealt out. Use --site for its other keys.")
    # Each site draws its own split, so one that is pinned to the whole plays no part.
    whole = source.model_copy(update={"split_afresh": _NEVER_PINNED})
    indexed = build_index(listing, whole, Cohort(split=study.split, window=study.window)).settled()
    try:
        parts = partition(
            indexed, sites=len(sites), skew=skew, shares=study.split, keep_splits=any(c.split for c in listed)
        )
    except DataError as error:
        raise DataError(f"{data}: {error}") from None
    # Unusable cases are dealt too, so that some site counts and names each of them.
    usable = {key for case in indexed.cases for key in ((case.image, case.frame), (case.image, None))}
    unusable = [case for case in listed if (case.image, case.frame) not in usable]
    for index, (dataset, part) in enumerate(zip(sites.values(), parts, strict=True)):
        write_manifest(dataset.path, part + unusable[index :: len(sites)])
    write_findings(dataset.path.with_name("findings.csv"), indexed.findings)
    # The whole has been looked at, so no part of it raises a question of its own.
    settled = {"mask_background": answers.mask_background, "mask_ignore": answers.mask_ignore, "all_normal": True}
    write_atomically(dataset.path.with_name(ANSWERS_FILE), json.dumps(settled))
