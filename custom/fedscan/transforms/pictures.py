"""2D images: resized whole, and scaled from 0 to 1. The network's first step then standardises them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import InvertibleTransform, MapTransform
from numpy.typing import NDArray
from torch import Tensor

from fedscan.config.preprocessing import Intensity, Percentiles, Preprocessing, Window
from fedscan.data.regions import Pixels, resized

_LEVELS = 2**16 - 1  # Images are kept as 16-bit integers.
_WINDOW_SPAN = 4  # A window's ends become -2 and 2.

Data = dict[Any, Any]


def picture_transforms(preprocessing: Preprocessing) -> list[MapTransform]:
    return [ResizePictured("image", preprocessing.size.shape), ScaleToUnitd("image", preprocessing)]


class ResizePictured(MapTransform, InvertibleTransform):
    """Resizes by area, or bilinearly when enlarging, and puts channels first. OpenCV outruns `Resized` here."""

    def __init__(self, keys: str, shape: tuple[int, ...]) -> None:
        super().__init__(keys)
        self.shape = shape

    def __call__(self, data: Data) -> Data:
        (key,) = self.keys
        return data | {key: channels_first(resized(data[key], self.shape)), "original_shape": data[key].shape[:2]}

    def inverse(self, data: Data) -> Data:
        (key,) = self.keys
        planes = np.stack([resized(plane, data["original_shape"]) for plane in data[key]])
        return data | {key: data["discretise"](torch.from_numpy(planes)).numpy() if "discretise" in data else planes}


class ScaleToUnitd(MapTransform):
    """Spreads each channel's window, or else its own values, from 0 to 1. Colours are spread together."""

    def __init__(self, keys: str, preprocessing: Preprocessing) -> None:
        super().__init__(keys)
        self.preprocessing = preprocessing

    def __call__(self, data: Data) -> Data:
        (key,), intensity = self.keys, self.preprocessing.intensity
        if self.preprocessing.colour:
            return data | {key: _to_unit(data[key], intensity[0])}
        return data | {key: np.stack([_to_unit(*pair) for pair in zip(data[key], intensity, strict=True)])}


def standardise(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """A batch from 0 to 1, as a network takes it. In plain tensor operations, which ONNX can hold."""
    parts = []
    for part, kind in zip(images.split(3 if preprocessing.colour else 1, 1), preprocessing.intensity, strict=False):
        if isinstance(kind, Window):
            parts.append((part - 0.5) * _WINDOW_SPAN)
        else:
            centred = part - part.mean(dim=(1, 2, 3), keepdim=True)
            parts.append(centred / centred.square().mean(dim=(1, 2, 3), keepdim=True).sqrt().clamp(min=1e-8))
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def channels_first(values: Pixels) -> Pixels:
    return np.atleast_3d(values).transpose(2, 0, 1)


def packed(values: NDArray[Any]) -> NDArray[np.uint16]:
    """Values from 0 to 1, as the cache keeps them."""
    return np.rint(values * _LEVELS).astype(np.uint16, order="C")


def packed_batch(inputs: Sequence[Data]) -> Tensor:
    return torch.from_numpy(np.stack([packed(data["image"]) for data in inputs]))


def packed_mask(mask: NDArray[np.bool_], shape: tuple[int, ...]) -> NDArray[np.uint16]:
    """The share of each working pixel that the mask covers, as one channel."""
    return packed(resized(mask, shape)[None])


def unpacked(images: Tensor) -> Tensor:
    return images.float() / _LEVELS


def _to_unit(values: Pixels, intensity: Intensity) -> Pixels:
    if isinstance(intensity, Window):
        return ((values - intensity.low) / (intensity.high - intensity.low)).clip(0, 1)
    if isinstance(intensity, Percentiles):
        low, high = np.percentile(values, (intensity.low, intensity.high)).tolist()
        values = values.clip(low, high)
    return (values - values.min()) / (np.ptp(values) or 1)
