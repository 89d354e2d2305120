"""One number for each value or colour that a mask can hold, and its name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MASK_VALUE = r"(?:[0-9]+|#[0-9a-fA-F]{6})"
WHITE = 255
NO_BACKGROUND = -1
ZERO_AS_A_CLASS = 1 << 25  # In a layer, 0 is always the background.
_COLOUR = 1 << 24  # Added to a colour's three bytes. A grey is its own level.


def value_named(name: str) -> int:
    """From '255', '#440154' or 'none'."""
    if (name := name.strip()).startswith("#"):
        return int(colour_values(np.array(list(bytes.fromhex(name[1:])))))
    return NO_BACKGROUND if name == "none" else int(name)


def value_name(value: int) -> str:
    return "none" if value == NO_BACKGROUND else f"#{value - _COLOUR:06x}" if is_colour(value) else str(value)


def is_colour(value: int) -> bool:
    return value >= _COLOUR


def colour_values(rgb: NDArray[Any]) -> NDArray[np.uint32]:
    red, green, blue = np.moveaxis(rgb.astype(np.uint32), -1, 0)
    return np.where((red == green) & (red == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def rgb_of(value: int) -> tuple[int, ...]:
    return tuple((value - _COLOUR).to_bytes(3)) if is_colour(value) else (value,) * 3
