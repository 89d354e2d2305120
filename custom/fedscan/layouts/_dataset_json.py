"""The `dataset.json` of nnU-Net v2, nnU-Net v1 and the Medical Segmentation Decathlon."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from fedscan.data.case import SEPARATOR, Structure
from fedscan.data.images import stem_of
from fedscan.errors import DataError
from fedscan.files import read_text


class _Pair(BaseModel):
    image: Path | list[Path]
    label: Path


class _Written(BaseModel):
    channel_names: dict[NonNegativeInt, str] = Field(validation_alias=AliasChoices("channel_names", "modality"))
    labels: dict[str, NonNegativeInt | list[NonNegativeInt] | str]
    regions_class_order: list[PositiveInt] | None = None
    count: int | None = Field(None, alias="numTraining")
    training: list[_Pair] = []


@dataclass(frozen=True, slots=True, kw_only=True)
class Declared:
    """What a dataset says of itself. With no `dataset.json`, that is nothing."""

    channels: tuple[str, ...] = ()
    structures: tuple[Structure, ...] = ()
    ignore: int | None = None
    count: int | None = field(default=None, compare=False)
    training: dict[str, str] = field(default_factory=dict, compare=False)  # Each listed image's stem, and its label's.

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            written = _Written.model_validate(json.loads(read_text(path, limit_mb=50)))
        except ValidationError as error:
            key, *_ = error.errors()[0]["loc"] or ("labels",)
            fix = "Write it as nnU-Net's dataset format describes."
            raise DataError(f"{path}: '{key}' is missing or not valid ({error.errors()[0]['msg']}). {fix}") from None
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}: is not valid JSON ({error}). Correct it, or copy it again.") from None
        if not written.channel_names or max(written.channel_names) != len(written.channel_names) - 1:
            raise DataError(f"{path}: its channels are not numbered from 0 without gaps. Number them as the files are.")
        labels = _values_by_name(written, path)
        ignore = labels.pop("ignore", ())
        if len(ignore) > 1 or any(set(ignore) & set(values) for values in labels.values()):
            raise DataError(f"{path}: 'ignore' is not one value of its own. Give it the highest value.")
        channels = tuple(name.strip().lower() for _, name in sorted(written.channel_names.items()))
        for name in (name for name in (*channels, *labels) if SEPARATOR in name):
            raise DataError(f"{path}: the name '{name}' holds '{SEPARATOR}', which separates names. Rename it.")
        return cls(
            channels=channels,
            structures=_structures(labels, written.regions_class_order, path),
            ignore=ignore[0] if ignore else None,
            count=written.count,
            training={stem_of(p.image): stem_of(p.label) for p in written.training if isinstance(p.image, Path)},
        )


def _values_by_name(written: _Written, path: Path) -> dict[str, tuple[int, ...]]:
    """Without the background. v2 maps names to values, and its forerunners map values to names."""
    labels = {}
    for key, value in written.labels.items():
        if isinstance(value, str) and not value.isdecimal():
            if not key.isdecimal():
                raise DataError(f"{path}: the label '{key}' has no number, but '{value}'. Give its value in the masks.")
            key, value = value, int(key)
        name, values = key.strip().lower(), tuple(value) if isinstance(value, list) else (int(value),)
        if values == (0,):
            continue
        if not name or not values or 0 in values or name == "background":
            raise DataError(f"{path}: the label '{key}' is {value}. Give the background 0, and each class 1 or more.")
        if name in labels:
            raise DataError(f"{path}: has two labels named '{name}'. Rename one.")
        labels[name] = values
    return labels


def _structures(labels: dict[str, tuple[int, ...]], order: list[int] | None, path: Path) -> tuple[Structure, ...]:
    if not labels:
        raise DataError(f"{path}: declares no label but the background. Add the classes under 'labels'.")
    if all(len(values) == 1 for values in labels.values()):
        if len(set(labels.values())) < len(labels):
            raise DataError(f"{path}: gives two labels the same value. Give each its own.")
        return tuple(Structure(name, labels[name], labels[name][0]) for name in sorted(labels, key=labels.__getitem__))
    if order is None or not len(order) == len(set(order)) == len(labels):
        raise DataError(
            f"{path}: has regions, and 'regions_class_order' does not give each of the {len(labels)} a value of its "
            f"own. List one for each of {', '.join(labels)}, in that order."
        )
    for earlier, later in itertools.combinations(labels, 2):
        if set(labels[earlier]) <= set(labels[later]):
            raise DataError(
                f"{path}: regions are painted in their order, so '{later}' would hide all of '{earlier}'. List the "
                "larger one first under 'labels'. A program that sorts keys may have changed the order."
            )
    return tuple(Structure(name, values, number) for (name, values), number in zip(labels.items(), order, strict=True))
