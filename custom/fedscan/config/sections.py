"""The groups of keys in a study file. docs/studies.md describes each key."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, field_validator, model_validator

from fedscan.config.document import Section

Label = Annotated[str, StringConstraints(to_lower=True, min_length=1)]
TimmName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[^:/\\]*$")]  # Never a path or a host.


class Network(Section):
    name: TimmName = ""  # Each task has a default.
    width: int = Field(32, ge=2, le=128)
    backbone: TimmName | None = None
    stages: int | None = Field(None, ge=1, le=8)
    head: Literal["linear", "mlp", "cnn", "dense", "attention"] = "linear"
    drop_path: float = Field(0, ge=0, lt=1)
    frozen: bool = False
    pretrained: bool = True
    args: dict[str, JsonValue] = Field(default_factory=dict)
    # Paths on the coordinator's machine. They are read on export, and never travel.
    weights: Path | None = Field(None, exclude=True)
    start_from: Path | None = Field(None, exclude=True)

    @field_validator("args")
    @classmethod
    def _read_as_yaml(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """No schema says what type each has, and a study file's values arrive as text."""
        return {name: _typed(value) for name, value in args.items()}


def _typed(value: JsonValue) -> JsonValue:
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, dict):
        return {key: _typed(held) for key, held in value.items()}
    with suppress(ValueError):
        return json.loads(value.lower()) if isinstance(value, str) else value
    return value


class Optimizer(Section):
    name: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = Field(1e-3, gt=0)
    backbone_factor: float = Field(1, gt=0)
    max_gradient_norm: float | None = Field(None, gt=0)
    weight_decay: float = Field(0.05, ge=0)


class SplitShares(Section):
    validation: float = Field(0.15, gt=0, le=0.4)
    test: float = Field(0.15, gt=0, le=0.4)
    seed: int = Field(0, ge=0)
    fold: tuple[int, int] | None = None  # The test cases are this fold of so many, in place of a share.

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold and not (1 <= self.fold[0] <= self.fold[1] and 2 <= self.fold[1] <= 20):
            raise ValueError("'fold' is a fold's number and the count of folds, up to 20, such as [2, 5].")
        return self


class CrossValidation(Section):
    folds: int = Field(5, ge=2, le=20)
    repeats: int = Field(1, ge=1, le=20)


class Segmentation(Section):
    loss: Literal["dice-ce", "focal-ssim-iou"] = "dice-ce"
    lesion_threshold: float = Field(0.5, ge=0, lt=1)
    average_flips: bool = True
    roi_margin: int | None = Field(None, ge=0, le=1000)
    gmm: bool = False


class Classification(Section):
    positive: tuple[Label, ...] = ()
    patch_size: int | None = Field(None, ge=16, le=8192)


class Generation(Section):
    share: Literal["generator", "embeddings"] = "generator"
    masks: bool = False
    attention: bool = True
    ica: bool = True
    steps: int = Field(50, ge=1, le=100_000)
    trial_rounds: int = Field(6, ge=0, le=10_000)
    classifier: Network = Network(name="resnet18.a1_in1k", stages=4)
    segmenter: Network = Network(name="unet-resnet18")


class Pruning(Section):
    keep: float = Field(0.5, ge=0.05, lt=1)
    blocks: float = Field(0, ge=0, lt=1)
    after_round: int | None = Field(None, ge=0)  # The study fills in a third of its rounds.


class Privacy(Section):
    epsilon: float = Field(ge=0.05, le=100)
    delta: float = Field(1e-5, ge=1e-12, le=1e-3)
    clip: float = Field(1, gt=0)
