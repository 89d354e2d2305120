"""Named tensors, and the safetensors files that hold them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fedscan.errors import ModelError
from fedscan.files import replacing

Weights = dict[str, NDArray[Any]]


def save_weights(path: Path, weights: Weights, metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as draft:
        # safetensors writes memory as it lies, and channels-last tensors do not lie in order.
        save_file({name: np.require(tensor, requirements="C") for name, tensor in weights.items()}, draft, metadata)


def load_weights(path: Path) -> Weights:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path}: cannot be read ({error}). Restore it from a copy.") from None
