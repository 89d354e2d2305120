"""Makes whole volumes of a listing that has a case for each file, and slices of a series again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedscan.data.case import Case, DataIssue, ImageRef, gravest
from fedscan.data.folder import Folder
from fedscan.data.formats.dicom_header import Header, stack_slices
from fedscan.data.images import stem_of
from fedscan.data.naming import numbered_channel
from fedscan.data.volumes import is_volume_file
from fedscan.layouts._channels import named_channels

Listing = list[Case | DataIssue]


def with_volume_files(listing: Listing, folder: Folder) -> Listing:
    """Sets `is_volume` where a case is all of a file that holds one."""
    whole = [item.image for item in listing if isinstance(item, Case) and item.frame is None and not item.is_volume]
    headers = folder.headers_of(whole)
    asked = [file for file in dict.fromkeys(whole) if _may_be_volume(file, headers.get(file), folder)]
    answers = folder.cache.about_files(asked, is_volume_file, False) if asked else []
    volumes = {file for file, answer in zip(asked, answers, strict=True) if answer}
    return [
        replace(item, is_volume=True)
        if isinstance(item, Case) and item.frame is None and item.image in volumes
        else item
        for item in listing
    ]


def with_series(listing: Listing, folder: Folder) -> Listing:
    """One case for the slices of each series, unless they have masks or labels of their own."""
    cases = _single_files(listing)
    series_masks = folder.headers_of([mask for case in cases.values() for mask in case.masks])
    joined = {}
    for series in stack_slices(folder.headers_of(list(cases))):
        slices = [cases[file] for file in series]
        masks = {mask for case in slices for mask in case.masks}
        if all(mask in series_masks and series_masks[mask].is_series_mask for mask in masks):
            is_by_regions = any(case.regions for case in slices) and all(map(_has_its_regions_label, slices))
            if _are_alike(slices) and (is_by_regions or len({case.labels for case in slices}) == 1):
                regions = tuple(replace(region, file=case.image) for case in slices for region in case.regions)
                label = gravest(region.label for region in regions) if is_by_regions else slices[0].label
                volume = slices[0].with_label(label, images=(ImageRef(series),), is_volume=True, regions=regions)
                joined.update(dict.fromkeys(series, volume.with_masks(sorted(masks))))
    return _replaced(listing, joined)


def with_channels(listing: Listing) -> Listing:
    """One case for `ID_t1`, `ID_flair`…, if every volume is such a channel and every case has the same ones."""
    cases = {file: case for file, case in _single_files(listing).items() if case.is_volume and not case.is_marked}
    found = named_channels(cases)
    joined = {}
    if len({tuple(image.name for image in channels) for channels in found}) == 1 and len(found[0]) > 1:
        for channels in found:
            parts = [cases[image.files[0]] for image in channels]
            if not _are_alike(parts) or len({case.labels for case in parts}) > 1:
                return listing
            joined.update(dict.fromkeys((case.image for case in parts), replace(parts[0], images=channels)))
    return _replaced(listing, joined)


def slices_of(series: Case) -> Iterator[Case]:
    """Each slice has the regions that are drawn on it, and their label if the series had its regions' label."""
    is_by_regions = bool(series.regions) and _has_its_regions_label(series)
    for files in zip(*(image.files for image in series.images), strict=True):
        images = tuple(image._replace(files=(file,)) for image, file in zip(series.images, files, strict=True))
        regions = tuple(replace(region, file=None) for region in series.regions if region.file in (files[0], None))
        label = gravest(region.label for region in regions) if is_by_regions else series.label
        yield series.with_label(label, images=images, is_volume=False, regions=regions)


def _may_be_volume(file: Path, header: Header | None, folder: Folder) -> bool:
    """Without opening it, since a dataset may hold a million pictures."""
    if file.suffix.lower() in (".tif", ".tiff"):  # nnU-Net gives a stack's spacing in CASE.json.
        case, _ = numbered_channel(file) or (stem_of(file), 0)
        folder.used.update(
            found := [path for name in {case, stem_of(file)} if (path := file.with_name(f"{name}.json")).is_file()]
        )
        return bool(found)
    return header.frames > 1 if header else folder.is_volume_format(file)


def _single_files(listing: Listing) -> dict[Path, Case]:
    cases = (item for item in listing if isinstance(item, Case))
    return {case.image: case for case in cases if case.images == (ImageRef((case.image,)),)}


def _has_its_regions_label(case: Case) -> bool:
    return case.label == gravest(region.label for region in case.regions)


def _are_alike(cases: Sequence[Case]) -> bool:
    return len({(case.patient, case.group, case.split, case.subtype, case.stratum) for case in cases}) == 1


def _replaced(listing: Listing, joined: dict[Path, Case]) -> Listing:
    """Each joined case stands where the first of its files did."""
    result: Listing = []
    placed = set()
    for item in listing:
        if not isinstance(item, Case) or item.image not in joined:
            result.append(item)
        elif (case := joined[item.image]).image not in placed:
            placed.add(case.image)
            result.append(case)
    return result
