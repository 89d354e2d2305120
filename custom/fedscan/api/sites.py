"""Settles which simulated site reads which data."""

from collections.abc import Mapping
from pathlib import Path

from fedscan.config.site import Dataset, refuse_bad_site_names, refuse_site_count
from fedscan.config.study import Study
from fedscan.errors import DataError, FedscanError, StudyError


def named_sites(sites: Mapping[str, str | Path]) -> dict[str, Dataset]:
    """Looks at each folder without decoding it, so that a wrong path is refused at once."""
    refuse_bad_site_names(list(sites))

    from fedscan.layouts import recognise

    datasets = {name: Dataset(path=Path(data).expanduser().absolute()) for name, data in sites.items()}
    for name, dataset in datasets.items():
        try:
            recognise(dataset.path)
        except FedscanError as error:
            raise DataError(f"Site {name}: {error}") from None
    return datasets


def dealt_sites(count: int, folder: Path) -> dict[str, Dataset]:
    """Where `write_deal` will put each site's manifest."""
    refuse_site_count(count)
    return {f"site-{number}": Dataset(path=folder / f"site-{number}.csv") for number in range(1, count + 1)}


def write_deal(data: Path, sites: Mapping[str, Dataset], study: Study, skew: float) -> None:
    from fedscan.data.case import Case
    from fedscan.data.deal import deal
    from fedscan.data.manifest import write_findings, write_manifest
    from fedscan.data.survey import survey
    from fedscan.layouts import recognise

    if not 0 <= skew < 1:
        raise StudyError(f"The skew cannot be {skew}. Use 0 for even sites, up to 0.99 for very uneven ones.")
    listing = recognise(data)[1]
    listed = [item for item in listing if isinstance(item, Case)]
    surveyed = survey(listing, study.split)
    try:
        hands = deal(
            surveyed, sites=len(sites), skew=skew, seed=study.split.seed, keep_splits=any(c.split for c in listed)
        )
    except DataError as error:
        raise DataError(f"{data}: {error}") from None
    # Unusable cases are dealt too, so that some site counts and names each of them.
    usable = {case.image for case in surveyed.cases}
    unusable = [case for case in listed if case.image not in usable]
    for index, (dataset, hand) in enumerate(zip(sites.values(), hands, strict=True)):
        write_manifest(dataset.path, hand + unusable[index :: len(sites)])
    write_findings(dataset.path.with_name("findings.csv"), surveyed.findings)
