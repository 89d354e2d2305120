"""What the layouts of boxes share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fedscan.data.case import Case, DataIssue, Region, Split, UnusableFile, gravest
from fedscan.data.folder import Folder, folded
from fedscan.data.images import read_shape, stem_of
from fedscan.errors import DataError


def box(x0: float, y0: float, x1: float, y1: float, label: str, source: Path) -> Region:
    if not (x0 < x1 and y0 < y1):
        raise UnusableFile(source, "a box has no area", "Correct its corners.", f"{x0:g}, {y0:g} to {x1:g}, {y1:g}")
    return Region("box", ((x0, y0, x1, y1),), label.strip().lower())


def refuse_fractions(values: Iterable[float], image: Path) -> None:
    if max(values) <= 1:
        raise UnusableFile(image, "a box or an outline is in fractions of the image", "Write it in pixels.")


def marked_case(image: Path, regions: Iterable[Region], folder: Folder, split: Split | None = None) -> Case:
    regions = tuple(regions)
    label = gravest(region.label for region in regions)
    return Case.of(image=image, regions=regions, label=label, split=split or folder.split_of(image))


def without_annotation(folder: Folder, listed: set[Path], kind: str) -> Iterator[DataIssue]:
    cause, fix = f"has no {kind} file", "Add one, with no object in it if the image is normal."
    return (DataIssue(file=image, cause=cause, fix=fix) for image in folder.images if image not in listed)


def not_to_be_scored(image: Path, mark: str) -> UnusableFile:
    """Such an object is neither a lesion nor background, and its image cannot be scored around it."""
    return UnusableFile(image, "has an object that is marked as not to be scored", f"To use it, set {mark} to 0.")


class ImagesByStem:
    """Finds the image that an annotation is for."""

    def __init__(self, images: Iterable[Path]) -> None:
        self._images = defaultdict(list)
        for image in images:
            self._images[folded(stem_of(image))].append(image)

    def listed(self, name: str, listing: Path, seen: set[Path]) -> Path:
        """The image that a file for many images names, which it may do only once."""
        if not (image := self.nearest(name, listing)):
            raise UnusableFile(
                listing.parent / name, "file is missing", f"Restore it, or take it out of {listing.name}."
            )
        if image in seen:
            raise DataError(f"{listing}: lists {image}, which is already listed. Keep one entry for it.")
        seen.add(image)
        return image

    def nearest(self, name: str, annotation: Path) -> Path | None:
        """Of images with that stem, the one that shares most folder names with the annotation and the name."""
        written = Path(name.replace("\\", "/"))
        hints = {*annotation.parts, *written.parts, *annotation.stem.split("_")}
        ranked = sorted(self._images[folded(stem_of(written))], key=lambda image: -_shared(image.parts, hints))
        if len(ranked) > 1 and _shared(ranked[0].parts, hints) == _shared(ranked[1].parts, hints):
            raise UnusableFile(
                annotation, "annotation fits several images", "Rename them.", f"{ranked[0]}, {ranked[1]}"
            )
        return ranked[0] if ranked else None


def _shared(parts: Sequence[str], hints: set[str]) -> int:
    return len(hints.intersection(parts))


def refuse_other_size(image: Path, width: float | None, height: float | None) -> None:
    """Boxes drawn on a copy of another size would mark the wrong place."""
    if width and height and (shape := read_shape(image)) not in ((1, 1), (int(height), int(width))):
        sizes = f"annotation {width:g}×{height:g}, image {shape[1]}×{shape[0]}"
        raise UnusableFile(image, "annotation is for an image of another size", "Export both at one size.", sizes)
