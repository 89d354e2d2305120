"""One mask file of a 2D image, and the structures that its values or colours mark."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.data.case import Case, LabelMapRef, UnusableFile
from fedscan.data.formats.source import Palette, wrong_size
from fedscan.data.images import as_issue, open_image
from fedscan.data.label_maps import count_values
from fedscan.data.mask_values import NO_BACKGROUND, WHITE, ZERO_AS_A_CLASS, colour_values, is_colour, rgb_of, value_name
from fedscan.data.regions import Mask
from fedscan.data.volumes import LabelLayer

HIGHEST_CLASS_NUMBER = 32  # A mask that goes no higher has no room for a soft edge.
_JPEG_NOISE = 24
_FEWEST_STRAYS = 4
_MOST_HALF_TONES = 0.25  # Of a mask's pixels. More make a picture.
_PLATEAU = np.ones((7, 7), np.uint8)  # Wider than JPEG's ringing.


class MaskLook(NamedTuple):
    """What one mask says about its dataset's conventions."""

    edge: int  # The value that most of its border has.
    has_zero: bool
    is_uniform: bool
    palette: tuple[tuple[int, int], ...] = ()  # Each index in use, and its colour.


@dataclass(frozen=True, eq=False)
class MaskFile:
    """A decoded mask, before anything is taken for its background."""

    path: Path
    pixels: NDArray[Any]  # Rows and columns, and then red, green and blue unless it is grey.
    palette: Palette | None
    is_lossy: bool

    @classmethod
    def read(cls, path: Path, case: Case, shape: tuple[int, ...]) -> Self:
        image, source = open_image(case.image), open_image(path)
        if source.frames != (frames := image.frames):
            raise wrong_size(path, (source.frames,), (frames,))
        with as_issue(path):
            pixels, palette = source.read_mask(image, case.frame or 0), source.read_palette(case.frame or 0)
        if pixels.shape[:2] != shape:
            raise wrong_size(path, pixels.shape[:2], shape)
        if source.axes and image.axes and source.axes != image.axes:
            raise UnusableFile(path, "mask is not oriented as its image is", "Export both in one orientation.")
        if pixels.dtype.kind in "if" and pixels.min() <= -1 and (pixels == 0).any():
            raise UnusableFile(path, "mask holds negative values beside zero", "Write 255 for what is not scored.")
        if pixels.dtype == bool:  # Pillow's True is the byte 255.
            pixels = (pixels.view(np.uint8) > 0).view(np.uint8) * np.uint8(WHITE)
        return cls(path, pixels, palette, source.is_lossy)

    @property
    def look(self) -> MaskLook:
        if self.palette:
            used = np.flatnonzero(np.bincount(self.palette.indices.ravel())).tolist()
            entries = tuple(zip(used, colour_values(self.palette.colours[used]).tolist(), strict=True))
            return MaskLook(_commonest(_border(self.palette.indices)), 0 in used, len(used) == 1, entries)
        if not self._edge:
            return MaskLook(0, True, not self.pixels.any())
        noise = _JPEG_NOISE * self.is_lossy
        has_zero, is_uniform = self._strength(0).min() <= noise, self._strength(self._edge).max() <= noise
        return MaskLook(self._edge, bool(has_zero), bool(is_uniform))

    def layer(self, meaning: LabelMapRef) -> LabelLayer:
        background, palette = meaning.background, None if meaning.by_colour else self.palette
        if palette and (meaning.structures or len(self.look.palette) <= HIGHEST_CLASS_NUMBER):
            if not meaning.colours_are_one_class:
                return _classes(palette.indices, background)
            return _binary(palette.indices != background)
        if palette and background != NO_BACKGROUND:
            background = int(colour_values(palette.colours[background]))
        strength = self._strength(max(0, background))
        if background != NO_BACKGROUND and not strength.any():
            return _binary(strength > 0)
        if self.is_lossy or (not any(item.values for item in meaning.structures) and _is_soft(strength)):
            self._refuse_unless_one_class(self._strength(self._edge) if self._edge != background else strength, meaning)
            return _binary(strength > max(_JPEG_NOISE * self.is_lossy, strength.max() / 2))
        if self.pixels.ndim == 3 and meaning.colours_are_one_class:
            return _binary(strength > 0)
        if palette:
            return _classes(palette.indices, meaning.background)
        return _classes(colour_values(self.pixels) if self.pixels.ndim == 3 else self.pixels.clip(0), background)

    @cached_property
    def _edge(self) -> int:
        border = _border(self.pixels).clip(0)
        if self.is_lossy:
            usual = np.median(border, axis=0, keepdims=True)
            border = np.where(usual < _JPEG_NOISE, 0, np.where(usual > WHITE - _JPEG_NOISE, WHITE, usual))
        return _commonest(colour_values(border) if border.ndim == 2 else border)

    def _strength(self, background: int) -> NDArray[Any]:
        """How far each pixel is from the background."""
        if self.pixels.ndim == 3:
            distances = np.abs(self.pixels.astype(np.int16) - rgb_of(background)) if background else self.pixels
            return np.maximum.reduce(cv2.split(distances.astype(np.uint8, copy=False)))
        return np.abs(self.pixels - np.float32(max(rgb_of(background)))) if background else self.pixels

    def _refuse_unless_one_class(self, strength: NDArray[Any], meaning: LabelMapRef) -> None:
        """Cutting at half the peak is right only for one class with a blurred or noisy edge."""
        peak, fix = float(strength.max()), "Export it as PNG."
        is_half_tone = (strength > 0.15 * peak) & (strength < 0.8 * peak)
        if self.is_lossy and peak <= _JPEG_NOISE:
            if _fills_an_area(strength > 0) and not self._edge:
                raise UnusableFile(self.path, "mask's small values are lost in JPEG's noise", fix)
        elif is_half_tone.mean() > _MOST_HALF_TONES and strength[is_half_tone].std() > 0.06 * peak:
            raise looks_like_an_image(self.path)
        elif not meaning.colours_are_one_class:
            inside = cv2.erode((strength > peak / 2).view(np.uint8), _PLATEAU).view(bool)
            has_colours = self.pixels.ndim == 3 and inside.any() and np.ptp(self.pixels[inside], 0).max() > peak / 2
            if self.is_lossy and (has_colours or _fills_an_area(is_half_tone) or _has_values(meaning)):
                raise UnusableFile(self.path, "mask has several classes, which JPEG blurs together", fix)
            if not self.is_lossy and (has_colours or _has_a_plateau(strength, is_half_tone)):
                fix = "Export it without smoothing or JPEG, and resize it by nearest neighbour."
                raise UnusableFile(self.path, "mask has several classes, whose edges are blurred together", fix)


def looks_like_an_image(mask: Path) -> UnusableFile:
    return UnusableFile(mask, "mask looks like an image", "Check that image and mask are not exchanged.")


def _binary(marked: Mask) -> LabelLayer:
    return LabelLayer(marked.view(np.uint8), {}, {})


def _classes(values: NDArray[Any], background: int) -> LabelLayer:
    values = values.astype(np.uint8 if values.max() <= WHITE and not background else np.uint32, copy=False)
    if background:
        values = np.where(values == background, 0, np.where(values == 0, ZERO_AS_A_CLASS, values))
    unnumbered = [value for value in count_values(values) if is_colour(value)] if values.itemsize > 1 else []
    names = {value: "0" if value == ZERO_AS_A_CLASS else value_name(value) for value in unnumbered}
    return LabelLayer(values, names, dict.fromkeys(names, 0))


def _is_soft(strength: NDArray[Any]) -> bool:
    """Whether its lesser values are a blurred edge or compression noise. Classes fill areas, and those do not."""
    peak = strength.max()
    if strength.dtype.kind == "f" and (strength != np.rint(strength)).any():
        return True
    if peak <= HIGHEST_CLASS_NUMBER or (strength.dtype == np.uint8 and len(count_values(strength)) == 1):
        return False
    here = strength[:-1, :-1]
    is_lesser = (here > 0) & (here < peak)
    is_flat = is_lesser & (here == strength[1:, :-1]) & (here == strength[:-1, 1:])
    if 2 * is_flat.sum() < is_lesser.sum():
        return bool((here[is_lesser] > HIGHEST_CLASS_NUMBER).any())
    # A second class, or noise that was once JPEG's, may fill areas beside the many values that do not.
    counts, flats = (count_values(here * (chosen & (here > HIGHEST_CLASS_NUMBER))) for chosen in (is_lesser, is_flat))
    strays = sum(2 * flats.get(value, 0) < count for value, count in counts.items())
    fewest = 1 if min(counts, default=0) > peak - _JPEG_NOISE else _FEWEST_STRAYS
    return bool(peak > WHITE / 2 and strays >= max(fewest, 2 * (len(counts) - strays)))


def _has_values(meaning: LabelMapRef) -> bool:
    return sum(bool(item.values) for item in meaning.structures) > 1


def _has_a_plateau(strength: NDArray[Any], among: Mask) -> bool:
    spread = cv2.morphologyEx(strength.astype(np.float32), cv2.MORPH_GRADIENT, _PLATEAU[:5, :5])
    return bool((among & (spread == 0)).any())


def _fills_an_area(marked: Mask) -> bool:
    return bool(cv2.erode(marked.view(np.uint8), _PLATEAU, borderValue=0).any())


def _border(pixels: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _commonest(values: NDArray[Any]) -> int:
    if not values.any():
        return 0
    found, counts = np.unique(values, return_counts=True)
    return int(found[counts.argmax()])
