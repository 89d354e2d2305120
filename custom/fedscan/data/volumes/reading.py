"""The one reader of volumes and their masks. It chooses by format, and imports pydicom only when DICOM turns up."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedscan.data.case import ImageRef, UnusableFile
from fedscan.data.images import as_issue, format_of
from fedscan.data.volumes.files import VolumeFile, is_tiff, open_file, tiff_spacing
from fedscan.data.volumes.label_maps import placed_mask, read_label_map
from fedscan.data.volumes.placing import overlaps, place_image
from fedscan.data.volumes.volume import LabelLayer, Volume
from fedscan.data.volumes.voxels import stack_image, stack_labels

_RESAMPLED = "a channel is on another grid, and was resampled onto the first's"
_NOT_PLACED = "header gives no orientation, so left and right are not known"


def read_volume(images: Sequence[ImageRef]) -> Volume:
    """Every channel on the first image's grid."""
    parts = _parts(images)
    _, volume = next(parts)
    channels, caveats = list(volume.channels), list(volume.caveats)
    for path, part in parts:
        if not overlaps(part.grid, volume.grid):
            fix = "Register the channels to each other, and export them again."
            raise UnusableFile(path, "channel does not overlap the first", fix)
        channels += [place_image(channel, part.grid, volume.grid) for channel in part.channels]
        caveats += [*part.caveats, *[_RESAMPLED] * (not part.grid.matches(volume.grid))]
    return replace(volume, channels=channels, caveats=tuple(dict.fromkeys(caveats)))


def read_label_layers(path: Path, volume: Volume) -> Iterator[LabelLayer]:
    """A file's structures on the volume's grid, a layer at a time. It does not need the volume's channels."""
    with as_issue(path):
        if format_of(path) == "dicom":
            yield from _dicom_layers(path, volume)
        else:
            with open_file(path) as file:
                yield from read_label_map(file, volume.grid)


def is_volume_file(path: Path) -> bool:
    """By its header. An unreadable file is not one, and turns up as a finding when it is read as an image."""
    try:
        with as_issue(path):
            if format_of(path) == "dicom":
                from fedscan.data.volumes.series import is_stack

                return is_stack(path)
            if format_of(path) in ("nifti", "metaimage") or (is_tiff(path) and tiff_spacing(path)):
                with open_file(path) as file:
                    return min(file.grid.shape) > 1
    except UnusableFile:
        pass
    return False


def _parts(images: Sequence[ImageRef]) -> Iterator[tuple[Path, Volume]]:
    """Channels that share a file are read in one pass."""
    for files, group in itertools.groupby(images, key=lambda image: image.files):
        frames, path = [image.frame for image in group], files[0]
        with as_issue(path):
            if format_of(path) == "dicom":
                from fedscan.data.volumes.series import read_series

                series = read_series(files)
                yield path, replace(series, channels=series.channels * len(frames))
            else:
                with open_file(path) as file:
                    part = _from_file(file, frames)
                yield path, part


def _from_file(file: VolumeFile, frames: Sequence[int | None]) -> Volume:
    file.check()
    if None in frames and file.frames > 1 and not file.is_colour:
        fix = "Export one time as a 3D file. If these are channels, give each a file: CASE_0000, CASE_0001 and so on."
        raise UnusableFile(file.path, "is a time series", fix, f"{file.frames} volumes on a fourth axis")
    whole = range(3 if file.is_colour else 1)
    wanted = [index for frame in frames for index in (whole if frame is None else [frame])]
    if None not in frames and len(frames) != file.frames:
        fix = "Export it with every channel that the dataset declares."
        raise UnusableFile(file.path, "has another number of channels on its fourth axis", fix, f"it has {file.frames}")
    channels = [stack_image(file.path, file.grid.shape, file.slices(frame)) for frame in wanted]
    return Volume(channels, file.grid, caveats=(_NOT_PLACED,) * (not file.is_placed))


def _dicom_layers(path: Path, volume: Volume) -> Iterator[LabelLayer]:
    from fedscan.data.formats.dicom import read_dataset
    from fedscan.data.volumes import rtstruct, seg, series

    dataset = read_dataset(path)
    if dataset.get("Modality") == "SEG":
        yield from seg.read_seg(path, dataset, volume)
    elif dataset.get("Modality") == "RTSTRUCT":
        yield from rtstruct.read_rtstruct(path, dataset, volume)
    else:
        own = series.read_series([path])
        labels = stack_labels(path, own.grid.shape, np.moveaxis(own.channels[0], 2, 0))
        yield placed_mask(path, labels, own.grid, volume.grid)
