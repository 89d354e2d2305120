"""Volumes: turned to one orientation, resampled, and normalised channel by channel."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import (
    Compose,
    InvertibleTransform,
    MapTransform,
    NormalizeIntensity,
    Orientationd,
    ScaleIntensityRange,
    ScaleIntensityRangePercentiles,
)
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedscan.config.preprocessing import Intensity, Percentiles, Preprocessing, Resize, Window
from fedscan.data.volumes import Volume
from fedscan.transforms.pictures import Data

KEYS = ("image", "label")
_SLAB_VALUES = 8_000_000
_RANGE = {"b_min": -2.0, "b_max": 2.0, "clip": True}


def volume_transforms(preprocessing: Preprocessing) -> list[MapTransform]:
    labels = (("L", "R"), ("P", "A"), ("I", "S"))
    return [
        Orientationd(KEYS, preprocessing.orientation, labels=labels, allow_missing_keys=True),
        Resampled(preprocessing),
        NormaliseChannelsd("image", preprocessing.intensity),
    ]


def as_input(volume: Volume, codes: NDArray[Any] | None = None) -> Data:
    """A volume as the transforms take it. It gives up its own channels, so that they are not held twice."""
    affine = torch.from_numpy(volume.grid.affine)
    data = {"image": MetaTensor(_tensor(volume.channels), affine)}
    volume.channels.clear()
    return data if codes is None else data | {"label": MetaTensor(_tensor([codes]), affine)}


def inverted(
    transforms: Compose, data: Data, answer: Tensor, discretise: Callable[[Tensor], Tensor] | None
) -> NDArray[Any]:
    """An answer for the transformed `data`, on the input's own grid. Without `discretise`, it is discrete already."""
    image = data["image"]
    traced = MetaTensor(answer, image.affine, applied_operations=list(image.applied_operations))
    return np.asarray(transforms.inverse({"image": traced, "discretise": discretise})["image"].as_tensor())


class Resampled(MapTransform, InvertibleTransform):
    """Resamples along a volume's own axes, to a spacing or to a shape, with antialiasing.

    `Spacingd` builds a grid of coordinates as large as its output, which on the way back to a large CT is gigabytes.
    This works a slab at a time, and on the way back turns each slab's logits into classes before the next.
    """

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__(KEYS, allow_missing_keys=True)
        self.preprocessing = preprocessing

    def __call__(self, data: Data) -> Data:
        data, shape = dict(data), self._shape_for(data["image"])
        for key in self.key_iterator(data):
            before = data[key]
            values = (_smoothly if key == "image" else _nearest)(before.as_tensor(), shape)
            data[key] = self._like(before, values)
            self.push_transform(data[key], orig_size=tuple(before.shape[1:]))
        return data

    def inverse(self, data: Data) -> Data:
        answer, discretise = data["image"], data["discretise"]
        shape, values = tuple(self.pop_transform(answer)["orig_size"]), answer.as_tensor()
        return data | {
            "image": self._like(answer, _grown(values, shape, discretise) if discretise else _nearest(values, shape))
        }

    def _shape_for(self, image: MetaTensor) -> tuple[int, ...]:
        size, spacing = self.preprocessing.size, self.preprocessing.spacing_mm or ()
        if isinstance(size, Resize):
            return size.shape
        extent = np.multiply(image.shape[1:], np.asarray(image.pixdim))
        resampled = [max(1, round(extent[axis] / step)) for axis, step in enumerate(spacing)]
        return *resampled, *image.shape[1 + len(spacing) :]

    @staticmethod
    def _like(before: MetaTensor, values: Tensor) -> MetaTensor:
        """With the same corners in the patient."""
        factors = np.divide(before.shape[1:], values.shape[1:])
        scaling = np.diag([*factors, 1])
        scaling[:3, 3] = (factors - 1) / 2
        affine = before.affine @ torch.from_numpy(scaling)
        return MetaTensor(values, affine, applied_operations=before.applied_operations)


class NormaliseChannelsd(MapTransform):
    """Gives each channel its own MONAI intensity transform."""

    def __init__(self, keys: str, intensity: Sequence[Intensity]) -> None:
        super().__init__(keys)
        self.transforms = list(map(_intensity_transform, intensity))

    def __call__(self, data: Data) -> Data:
        for channel, transform in zip(data[self.keys[0]].as_tensor(), self.transforms, strict=True):
            channel.copy_(transform(channel).as_subclass(Tensor))
        return data


def _intensity_transform(intensity: Intensity) -> Callable[..., Any]:
    if isinstance(intensity, Window):
        return ScaleIntensityRange(intensity.low, intensity.high, **_RANGE)  # type: ignore[arg-type]
    if isinstance(intensity, Percentiles):
        return ScaleIntensityRangePercentiles(intensity.low, intensity.high, **_RANGE)  # type: ignore[arg-type]
    return NormalizeIntensity()


def _tensor(channels: Sequence[NDArray[Any]]) -> Tensor:
    """In the narrowest type that holds them and that torch can flip."""
    kind = np.result_type(*channels)
    kind = kind if kind in (np.uint8, np.int16) else np.dtype(np.float32)
    return torch.from_numpy(np.stack([channel.T for channel in channels], dtype=kind, casting="unsafe")).permute(
        0, 3, 2, 1
    )


def _nearest(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    for axis, side in enumerate(shape, start=1):
        if side != values.shape[axis]:
            values = values.index_select(axis, ((torch.arange(side) + 0.5) * values.shape[axis] / side).long())
    return values


def _smoothly(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The last two axes a slab at a time, and then the first."""
    step = max(1, _SLAB_VALUES // values[:, 0].numel())
    planes = _joined((_planes(slab.float().contiguous(), shape[1:]) for slab in values.split(step, 1)), values.shape[1])
    return _planes(planes.flatten(2)[:, None], (shape[0], shape[1] * shape[2])).reshape(-1, *shape)


def _grown(logits: Tensor, shape: tuple[int, ...], discretise: Callable[[Tensor], Tensor]) -> Tensor:
    if logits.shape[1:] == shape:
        return discretise(logits)
    places = ((torch.arange(shape[0]) + 0.5) * logits.shape[1] / shape[0] - 0.5).clamp(0, logits.shape[1] - 1)
    rows = (
        torch.lerp(logits[:, at.floor().long()], logits[:, at.ceil().long()], at.frac()[:, None, None])
        for at in places.split(max(1, _SLAB_VALUES // (len(logits) * shape[1] * shape[2])))
    )
    return _joined((discretise(_planes(each, shape[1:])) for each in rows), shape[0])


def _joined(slabs: Iterator[Tensor], length: int) -> Tensor:
    """Like `torch.cat` along axis 1. Slabs kept between large temporaries would fragment the heap by gigabytes."""
    first, start = next(slabs), 0
    whole = first.new_empty((len(first), length, *first.shape[2:]))
    for slab in chain([first], slabs):
        whole[:, start : start + slab.shape[1]] = slab
        start += slab.shape[1]
    return whole


def _planes(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    if values.shape[2:] == shape:
        return values
    is_shrinking = any(new < old for new, old in zip(shape, values.shape[2:], strict=True))
    return functional.interpolate(values, shape, mode="bilinear", antialias=is_shrinking)
