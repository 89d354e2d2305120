"""Settles which simulated site reads which data."""

from collections.abc import Mapping
from pathlib import Path

from fedscan.config.cohort import Cohort
from fedscan.config.document import is_edge
from fedscan.config.site import Dataset, load_site_file, refuse_bad_site_names, refuse_site_count
from fedscan.config.study import Study
from fedscan.errors import DataError, FedscanError, StudyError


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
            recognise(datasets[name].path, slices=True)
        except FedscanError as error:
            raise DataError(f"Site {name}: {error}") from None
    return datasets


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
    listing = recognise(data, slices=study.takes_slices)[1]
    listed = [item for item in listing if isinstance(item, Case)]
    indexed = build_index(listing, Dataset(path=data), Cohort(split=study.split, window=study.window))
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
