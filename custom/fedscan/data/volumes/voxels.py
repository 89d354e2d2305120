"""Gathers slices into the narrowest array that holds them, so that nothing wider is ever made of a whole volume."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import UnusableFile
from fedscan.data.formats.source import MAX_PIXELS, MAX_VOXELS

_WHOLE_NUMBER_TOLERANCE = 1e-3  # A scaled NIfTI holds 0.99998 for 1.


def check_size(path: Path, shape: Sequence[int]) -> None:
    if math.prod(shape[:2]) > MAX_PIXELS or math.prod(shape) > MAX_VOXELS:
        detail = f"{'×'.join(map(str, shape))}; the limits are {MAX_PIXELS:,} a slice and {MAX_VOXELS:,} a volume"
        raise UnusableFile(path, "declares too many pixels", "Export it again, or in smaller parts.", detail)


def stack_image(path: Path, shape: Sequence[int], slices: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return _stack(shape, (_finite(path, values) for values in slices), (np.int16, np.float32))


def stack_labels(path: Path, shape: Sequence[int], slices: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return _stack(shape, (_whole(path, values) for values in slices), (np.uint8, np.uint16, np.uint32))


def _stack(shape: Sequence[int], slices: Iterable[NDArray[Any]], widths: Sequence[type]) -> NDArray[Any]:
    wider = list(widths)
    stack: NDArray[Any] = np.empty(shape, wider.pop(0), order="F")
    for z, values in enumerate(slices):
        with np.errstate(invalid="ignore"):
            while wider and not np.array_equal(values.astype(stack.dtype, copy=False), values):
                filled, stack = stack[..., :z], np.empty(shape, wider.pop(0), order="F")
                stack[..., :z] = filled
                del filled
        stack[..., z] = values
    return stack


def _finite(path: Path, values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "c":
        raise UnusableFile(path, "holds complex numbers", "Export its magnitude.")
    if values.dtype.kind == "f" and not np.abs(values).max() <= np.finfo(np.float32).max:
        raise UnusableFile(path, "holds values that are not numbers", "Export the image again.")
    return values


def _whole(path: Path, values: NDArray[Any]) -> NDArray[Any]:
    whole = np.rint(_finite(path, values)) if values.dtype.kind in "fc" else values
    if whole is not values and np.abs(whole - values).max() > _WHOLE_NUMBER_TOLERANCE:
        fix = "Export it as a label map. If it was resampled, do that again by nearest neighbour."
        raise UnusableFile(path, "mask holds values that are not whole numbers", fix)
    if whole.min() < 0 or int(whole.max()) >= 2**32:
        raise UnusableFile(path, "mask holds negative or huge values", "Number its structures from 1, on 0.")
    return whole
