"""Draws patches from a volume, and augments them one by one with MONAI's random transforms."""

from typing import Any

import numpy as np
from monai import transforms
from numpy.typing import NDArray

from fedscan.config.preprocessing import Preprocessing, Window
from fedscan.data.label_maps import slabs

_FOREGROUND_SHARE = 1 / 3  # Of the patches, as in nnU-Net.
_PLACES_A_CLASS = 500
_STRENGTHS = {"standard": 1.0, "any-way-up": 1.0, "strong": 2.0}


def mirror_axis(preprocessing: Preprocessing) -> int | None:
    """The network's axis that runs from left to right, if it has one."""
    if preprocessing.orientation is None:
        return 1
    axis = preprocessing.orientation.replace("L", "R").index("R")
    return axis if axis < preprocessing.spatial_dims else None


class RandCopyChanneld(transforms.RandomizableTransform, transforms.MapTransform):
    """Puts one channel in another's place, so that a network does not lean on a sequence that may be poor or absent."""

    def __init__(self, keys: str, prob: float) -> None:
        transforms.MapTransform.__init__(self, keys)
        transforms.RandomizableTransform.__init__(self, prob)

    def __call__(self, data: dict[Any, Any]) -> dict[Any, Any]:
        self.randomize(None)
        if not self._do_transform:
            return data
        (key,) = self.keys
        order = np.arange(len(data[key]))
        replaced, source = self.R.choice(order, 2, replace=False)
        order[replaced] = source
        return data | {key: data[key][order.tolist()]}


def volume_augmentation(preprocessing: Preprocessing, preset: str, *, mirror: bool) -> transforms.Compose:
    """For a dictionary with an `image` and perhaps a `label`."""
    if preset == "none":
        return transforms.Compose([])
    keys, strength, dims = ("image", "label"), _STRENGTHS[preset], preprocessing.spatial_dims
    flipped = range(dims) if preset == "any-way-up" else [mirror_axis(preprocessing)] if mirror else []
    spacing = preprocessing.spacing_mm or (1, 1, np.inf)
    # Turning a block of thick slices out of its plane would smear it.
    turns = (0.25,) if dims == 2 else (0.2,) * 3 if max(spacing) < 2 * min(spacing) else (0, 0, 0.25)
    is_calibrated = any(isinstance(kind, Window) for kind in preprocessing.intensity)
    copies_channels = preset == "strong" and preprocessing.channels > 1 and not is_calibrated
    reach = (0.05 if is_calibrated else 0.15) * strength
    return transforms.Compose(
        [
            *(transforms.RandFlipd(keys, 0.5, axis, allow_missing_keys=True) for axis in flipped if axis is not None),
            transforms.RandAffined(
                keys,
                preprocessing.size.shape,
                prob=0.4 * strength,
                rotate_range=turns,
                scale_range=(0.15,) * dims,
                translate_range=tuple(0.06 * side for side in preprocessing.size.shape),
                mode=("bilinear", "nearest"),
                padding_mode="border",
                cache_grid=True,
                allow_missing_keys=True,
            ),
            *[RandCopyChanneld("image", 0.2)] * copies_channels,
            transforms.RandScaleIntensityd("image", reach, prob=0.5, channel_wise=True),
            transforms.RandShiftIntensityd("image", reach, prob=0.5, channel_wise=True),
            transforms.RandAdjustContrastd(
                "image", 0 if is_calibrated else 0.15 * strength, (0.7, 1.5), retain_stats=True
            ),
            transforms.RandGaussianNoised("image", 0.1 * strength, std=0.1),
        ]
    )


def augmented(augmentation: transforms.Compose, seed: int, **arrays: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
    data = augmentation.set_random_state(seed)({key: array.astype(np.float32) for key, array in arrays.items()})
    return {key: np.asarray(values) for key, values in data.items()}


def foreground_places(codes: NDArray[Any], table: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Some voxels of each class that the case has, as (class, place, axis). The table says which codes are which."""
    random, places = np.random.default_rng(0), []
    for column in table.T:
        found = np.flatnonzero(np.concatenate([column[slab].ravel() for (slab,) in slabs(np.ascontiguousarray(codes))]))
        if len(found):
            places.append(np.stack(np.unravel_index(random.choice(found, _PLACES_A_CLASS), codes.shape), axis=1))
    return np.array(places, np.int32).reshape(-1, _PLACES_A_CLASS, 3)


def draw_patch(
    arrays: list[NDArray[Any]], places: NDArray[np.int32], shape: tuple[int, ...], random: np.random.Generator
) -> list[NDArray[Any]]:
    """The same block of each (channel, X, Y, Z) array, padded with zeros. A 2D shape gives a piece of one slice.

    Unlike `RandCropByLabelClassesd`, it reads only the patch from a volume that lies on disk.
    """
    sides, whole = np.array([*shape, 1][:3]), np.array(arrays[0].shape[1:])
    lowest, highest = np.minimum(0, whole - sides), np.maximum(0, whole - sides)
    start = random.integers(lowest, highest + 1)
    if len(places) and random.random() < _FOREGROUND_SHARE:
        place = places[random.integers(len(places)), random.integers(_PLACES_A_CLASS)]
        start = (place - random.integers(sides // 4, sides - sides // 4)).clip(lowest, highest)
    inside = (slice(None), *map(slice, np.maximum(start, 0), start + sides, strict=True))
    padding = [(0, 0), *zip(np.maximum(-start, 0), np.maximum(start + sides - whole, 0), strict=True)]
    return [np.pad(np.ascontiguousarray(array[inside]), padding).reshape(-1, *shape) for array in arrays]
