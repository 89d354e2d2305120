"""What a case's masks mark, as one array of codes, and how those become a model's classes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fedscan.config.study import IGNORE
from fedscan.config.target import MAX_CLASSES, Target
from fedscan.data.case import Case, LabelMapRef, UnusableFile
from fedscan.data.mask_values import ZERO_AS_A_CLASS, value_name
from fedscan.data.regions import Mask, draw_regions
from fedscan.data.volumes import LabelLayer, Volume, read_label_layers

UNSCORED = "\0"  # Among a code's structures, it stands for the dataset's ignore value.
BINARY_VALUES = frozenset(("1", "255", "65535"))  # How tools write the one class of a binary mask.
_LESION_KINDS = {"", "benign", "malignant", "indeterminate"}  # On a region, these describe a lesion and name no class.
_SLAB_VOXELS = 4_000_000

Rename = Callable[[str], str]
Members = dict[int, frozenset[str]]


@dataclass(frozen=True, slots=True)
class LabelMap:
    """Each code stands for one set of structures, so structures may overlap. Code 0 is background.

    A structure that has no name goes by its value or its colour, as in "2" or "#ff0000".
    """

    codes: NDArray[Any]
    members: Members
    counts: dict[int, int]  # Each code's pixels or voxels.
    numbers: dict[str, int]  # Each structure's value in its file, or 0 if it has none.
    is_cut_off: bool = False

    @property
    def marked(self) -> Mask:
        if unscored := [code for code, names in self.members.items() if names == {UNSCORED}]:
            return (self.codes > 0) & ~np.isin(self.codes, unscored)
        return self.codes > 0

    @property
    def sizes(self) -> dict[str, int]:
        names = sorted(frozenset().union(*self.members.values()) - {UNSCORED})
        return {name: sum(self.counts[c] for c, held in self.members.items() if name in held) for name in names}


def is_unnamed(structure: str) -> bool:
    return structure.isdecimal() or structure.startswith("#")


def distinct_numbers(own: Sequence[int]) -> tuple[int, ...]:
    """The files' own numbers for some structures, except where they give none or give one twice."""
    free = (number for number in itertools.count(1) if number not in own)
    return tuple(number if number and number not in own[:index] else next(free) for index, number in enumerate(own))


def class_table(members: Members, target: Target, rename: Rename) -> Mask:
    """A row for each code, and a column for each class. A last column says which codes are not scored."""
    by_name = {str(number): index for index, number in enumerate(target.numbers)}
    by_name |= dict.fromkeys(BINARY_VALUES if len(target.classes) == 1 else (), 0)
    by_name |= {name: index for index, name in enumerate(target.classes)} | {UNSCORED: -1}
    table = np.zeros((max(members, default=0) + 1, len(target.classes) + 1), bool)
    for code, names in members.items():
        for name in map(rename, names):
            if name in by_name or (target.takes_any_mark and name != IGNORE):
                table[code, by_name.get(name, 0)] = True
    table[table[:, -1], :-1] = False
    return table


def read_volume_labels(case: Case, volume: Volume) -> LabelMap:
    layers = ((path, layer) for path in case.masks for layer in read_label_layers(path, volume))
    if case.label_map and (background := case.label_map.background) > 0:
        layers = ((path, _on_background(layer, background)) for path, layer in layers)
    return combine(case, volume.grid.shape, layers, _volume_regions(case, volume))


def region_layers(case: Case, shape: tuple[int, ...]) -> Iterator[LabelLayer]:
    for name in sorted({_name_of_region(region.label) for region in case.regions}):
        drawn = draw_regions([region for region in case.regions if _name_of_region(region.label) == name], shape)
        yield LabelLayer(drawn.view(np.uint8), {1: name}, {1: int(name == "1")})


def combine(
    case: Case, shape: tuple[int, ...], files: Iterable[tuple[Path, LabelLayer]], regions: Iterable[LabelLayer]
) -> LabelMap:
    builder = _Builder(shape)
    for path, layer in files:
        assert case.label_map
        builder.add(layer, path, case.label_map)
    for layer in regions:
        builder.add(layer, case.image, LabelMapRef(()))
    return builder.built()


def slabs(*arrays: NDArray[Any]) -> Iterator[tuple[NDArray[Any], ...]]:
    """Matching views along the first array's slowest axis, so that no temporary is as large as a volume."""
    first = arrays[0]
    axis = int(np.argmax(np.abs(first.strides) * (np.array(first.shape) > 1)))
    step = max(1, _SLAB_VOXELS * first.shape[axis] // first.size)
    for start in range(0, first.shape[axis], step):
        yield tuple(array[(*[slice(None)] * axis, slice(start, start + step))] for array in arrays)


def count_values(values: NDArray[Any]) -> dict[int, int]:
    """Of those above 0."""
    counts: dict[int, int] = {}
    for (slab,) in slabs(values):
        if slab.dtype == np.uint8 and slab.size < 2**24:  # OpenCV counts in float32, and ten times as fast.
            histogram = cv2.calcHist([slab.ravel("K")[None]], [0], None, [256], [0, 256]).ravel()
            present = np.flatnonzero(histogram[1:]) + 1
            amounts = histogram[present]
        else:
            present, amounts = np.unique(slab[slab > 0], return_counts=True)
        for value, amount in zip(present.tolist(), amounts.tolist(), strict=True):
            counts[value] = counts.get(value, 0) + int(amount)
    return counts


class _Builder:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._codes: NDArray[Any] | None = None
        self._members: Members = {0: frozenset()}
        self._counts: dict[int, int] | None = {}
        self._numbers: dict[str, int] = {}
        self._is_cut_off = False

    def add(self, layer: LabelLayer, path: Path, meaning: LabelMapRef) -> None:
        counts = count_values(layer.values)
        self._is_cut_off |= layer.is_cut_off
        if len(counts) > MAX_CLASSES:
            fix = "Check that it is a label map, and not an image."
            raise UnusableFile(path, f"mask has over {MAX_CLASSES} values", fix)
        names = {value: self._names_of(value, layer, path, meaning) for value in counts}
        if self._codes is None and max(counts, default=0) < 256:
            self._codes, self._counts = layer.values.astype(np.uint8, copy=False), counts
            self._members |= names
        elif counts:
            self._lay_over(layer.values, names)

    def built(self) -> LabelMap:
        codes = np.zeros(self._shape, np.uint8) if self._codes is None else self._codes
        counts = count_values(codes) if self._counts is None else self._counts
        return LabelMap(codes, {code: self._members[code] for code in counts}, counts, self._numbers, self._is_cut_off)

    def _names_of(self, value: int, layer: LabelLayer, path: Path, meaning: LabelMapRef) -> frozenset[str]:
        if value == meaning.ignore:
            return frozenset([UNSCORED])
        found = {layer.names.get(value, str(value)): layer.numbers.get(value, value)}
        if declared := meaning.structures:
            own = [item for item in declared if (0 if value == ZERO_AS_A_CLASS else value) in item.values]
            own = own if declared[0].values else [declared[meaning.files.index(path)]]
            if not own:
                fix = "Correct the mask, or declare the value."
                raise UnusableFile(path, "mask holds a value that the dataset does not declare", fix, value_name(value))
            found = {item.name: item.number for item in own}
        self._numbers |= found
        return frozenset(found)

    def _lay_over(self, values: NDArray[Any], names: Members) -> None:
        self._codes = np.zeros_like(values, np.uint16) if self._codes is None else self._codes.astype(np.uint16)
        self._counts, code_of = None, {held: code for code, held in self._members.items()}
        unused = itertools.count(max(self._members) + 1)
        for codes, new in slabs(self._codes, values):
            is_marked = new > 0
            pairs, inverse = np.unique(codes[is_marked].astype(np.int64) << 32 | new[is_marked], return_inverse=True)
            unions = [self._members[pair >> 32] | names[pair & 0xFFFFFFFF] for pair in pairs.tolist()]
            for union in unions:
                if union not in code_of:
                    code_of[union] = next(unused)
                    self._members[code_of[union]] = union
            codes[is_marked] = np.array([code_of[union] for union in unions], np.uint16)[inverse]


def _on_background(layer: LabelLayer, background: int) -> LabelLayer:
    """Zero and the background change places."""
    values = layer.values * (layer.values != background)
    if (layer.values == background).any():
        values[layer.values == 0] = background
    return layer._replace(values=values, names=layer.names | {background: "0"}, numbers=layer.numbers | {background: 0})


def _volume_regions(case: Case, volume: Volume) -> Iterator[LabelLayer]:
    for name in sorted({_name_of_region(region.label) for region in case.regions}):
        drawn = np.zeros(volume.grid.shape, np.uint8, order="F")
        for index, (file, _) in enumerate(volume.slices):
            if here := [item for item in case.regions if item.file == file and _name_of_region(item.label) == name]:
                drawn[..., index] = draw_regions(here, volume.grid.shape[1::-1]).T
        yield LabelLayer(drawn, {1: name}, {1: int(name == "1")})


def _name_of_region(label: str) -> str:
    return "1" if label in _LESION_KINDS else label
