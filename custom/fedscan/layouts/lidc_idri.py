"""LIDC-IDRI: CT series, each with an XML file in which up to four radiologists outline and rate nodules."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from fedscan.data.case import BENIGN, MALIGNANT, Case, DataIssue, Region, UnusableFile
from fedscan.data.duplicates import connected
from fedscan.data.folder import Folder
from fedscan.data.images import read_shape
from fedscan.data.regions import Mask, outline_of
from fedscan.data.tables import number
from fedscan.layouts._boxes import marked_case
from fedscan.layouts._xml import files_with_root, read_xml

_SAME_SLICE_MM = 0.3


@dataclass(frozen=True, slots=True)
class _Reading:
    """One radiologist's view of one nodule."""

    reader: int
    malignancy: float | None
    masks: dict[Path, Mask]


def recognises(folder: Folder) -> bool:
    return any(files_with_root(folder, "LidcReadMessage"))


def list_cases(folder: Folder) -> Iterator[Case | DataIssue]:
    scans = defaultdict(list)
    for image in folder.images:
        scans[folder.dicom[image].series if image in folder.dicom else None].append(image)
    for file in files_with_root(folder, "LidcReadMessage"):
        folder.used.add(file)
        try:
            root = read_xml(file)
        except UnusableFile as error:
            yield error.issue
            continue
        # The archive of XML files covers every scan, so one with no images here is no fault.
        if slices := scans.pop((root.findtext("{*}ResponseHeader/{*}SeriesInstanceUid") or "").strip(), None):
            regions = _agreed_regions(list(_readings(root, slices, folder, file)))
            yield from (marked_case(image, regions[image], folder) for image in slices)
    for image in (image for images in scans.values() for image in images):
        yield DataIssue(file=image, cause="no XML file describes its scan", fix="Add that file, or remove the scan.")


def _readings(root: Element, slices: list[Path], folder: Folder, file: Path) -> Iterator[_Reading]:
    by_uid = {folder.dicom[image].instance: image for image in slices}
    heights = {image: z for image in slices if (z := folder.dicom[image].z_mm) is not None}
    shape = read_shape(slices[0])
    for reader, session in enumerate(root.findall("{*}readingSession")):
        for nodule in session.findall("{*}unblindedReadNodule"):
            masks: dict[Path, Mask] = {}
            for roi in sorted(nodule.findall("{*}roi"), key=_is_hole):
                z = number(roi.findtext("{*}imageZposition") or "1e9", file)
                near = (image for image, height in heights.items() if abs(height - z) < _SAME_SLICE_MM)
                image = by_uid.get((roi.findtext("{*}imageSOP_UID") or "").strip()) or next(near, None)
                points = [
                    [number(edge.findtext(f"{{*}}{axis}Coord"), file) for axis in "xy"]
                    for edge in roi.findall("{*}edgeMap")
                ]
                if image and len(points) > 2:  # One point marks a nodule under 3 mm, which has no outline.
                    inside, mask = _inside(points, shape), masks.get(image, np.zeros(shape, bool))
                    masks[image] = mask & ~inside if _is_hole(roi) else mask | inside
            rating = nodule.findtext("{*}characteristics/{*}malignancy")
            if masks:
                yield _Reading(reader, number(rating, file) if rating else None, masks)


def _is_hole(roi: Element) -> bool:
    return (roi.findtext("{*}inclusion") or "").strip().upper() == "FALSE"


def _inside(points: list[list[float]], shape: tuple[int, int]) -> Mask:
    """The outline's own pixels lie just outside what it surrounds."""
    canvas, ring = np.zeros(shape, np.uint8), [np.array(points, np.int32)]
    cv2.fillPoly(canvas, ring, 1)
    cv2.polylines(canvas, ring, True, 0)
    return canvas.view(bool)


def _agreed_regions(readings: list[_Reading]) -> dict[Path, list[Region]]:
    """Readings that overlap are one nodule. It is what at least half of its readers marked, at their median rating."""
    touching = [
        (first, second)
        for first, one in enumerate(readings)
        for second, other in enumerate(readings[:first])
        if any((one.masks[image] & other.masks[image]).any() for image in one.masks.keys() & other.masks.keys())
    ]
    nodules = defaultdict(list)
    for reading, nodule in zip(
        readings, connected(len(readings), np.array(touching, np.intp).reshape(-1, 2)), strict=True
    ):
        nodules[nodule].append(reading)
    regions = defaultdict(list)
    for views in nodules.values():
        rating = statistics.median([view.malignancy for view in views if view.malignancy] or [3])
        label = MALIGNANT if rating > 3 else BENIGN if rating < 3 else "indeterminate"
        for image in {image for view in views for image in view.masks}:
            votes = np.sum([view.masks[image] for view in views if image in view.masks], axis=0)
            if (agreed := 2 * votes >= len({view.reader for view in views})).any():
                regions[image].append(outline_of(agreed, label))
    return regions
