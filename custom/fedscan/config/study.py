"""The study file: what to train, and how. docs/studies.md describes each key."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from fedscan.config.bundled import bundled
from fedscan.config.document import Name, Section, apply_settings, read_document, validated
from fedscan.errors import StudyError, suggest

MAX_SITES = 128  # What the encryption's noise budget allows: see crypto/bfv.py.

Label = Annotated[str, StringConstraints(to_lower=True, min_length=1)]
IGNORE = "ignore"
_MAY_CHANGE_ON_RESUME = {"rounds", "deadline_seconds", "baselines"}


class Network(Section):
    name: Label = "unet-resnet18"
    width: int = Field(32, ge=2, le=128)
    pretrained: bool = True
    # A path on the coordinator's machine. It is read on export, and never travels.
    weights: Path | None = Field(None, exclude=True)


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


class Segmentation(Section):
    loss: Literal["dice-ce", "focal-ssim-iou"] = "dice-ce"
    lesion_threshold: float = Field(0.5, ge=0, lt=1)
    average_flips: bool = True
    roi_margin: int | None = Field(None, ge=0, le=1000)
    gmm: bool = False


class Study(Section):
    name: Name = "study"
    task: Literal["segmentation"] = "segmentation"
    dataset: Name
    labels: tuple[Label, ...] = ()
    label_map: dict[Label, Label] = Field(default_factory=dict)
    window: tuple[float, float] | None = None
    model: Network = Network()
    image_size: int = Field(128, ge=32, le=2048, multiple_of=32)
    rounds: int = Field(20, ge=1, le=10_000)
    epochs: int = Field(1, ge=1, le=1000)
    batch_size: int = Field(16, ge=2, le=4096)
    seed: int = Field(0, ge=0, lt=2**32)
    strategy: Literal["fedavg", "fedbn", "fedprox"] = "fedavg"
    proximal_mu: float = Field(0.01, gt=0)
    fine_tune_epochs: int = Field(0, ge=0, le=1000)
    optimizer: Optimizer = Optimizer()
    augmentation: Literal["standard", "strong", "perspective", "none"] = "standard"
    precision: Literal["auto", "fp32"] = "auto"
    split: SplitShares = SplitShares()
    segmentation: Segmentation = Segmentation()
    baselines: bool = False
    encryption: bool = True
    release_model: bool = False
    sites: tuple[Name, ...] = Field((), max_length=MAX_SITES)
    quorum: int | None = Field(None, ge=1, le=MAX_SITES)
    deadline_seconds: int = Field(3600, ge=1)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key, names in (("labels", self.labels), ("sites", self.sites)):
            if len(set(names)) < len(names):
                raise ValueError(f"'{key}' names '{max(names, key=names.count)}' twice. Remove one.")
        if self.window and self.window[0] >= self.window[1]:
            raise ValueError("'window' is the lowest and the highest value to show, such as [-1000, 400].")
        return self

    @property
    def fingerprint(self) -> str:
        """What a site approves and the run's key is bound to. It covers all that may not change on resuming."""
        text = json.dumps(self.model_dump(mode="json", exclude=_MAY_CHANGE_ON_RESUME), sort_keys=True)
        return f"{self.name}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"

    def refuse_changes_from(self, earlier: "Study") -> None:
        before = dict(_flattened(earlier))
        changes = [
            f"{key} was {json.dumps(before[key])} and is now {json.dumps(value)}"
            for key, value in _flattened(self)
            if value != before[key] and (key not in _MAY_CHANGE_ON_RESUME or (key == "rounds" and value < before[key]))
        ]
        if changes:
            raise StudyError(
                f"The study has changed since the run began: {'; '.join(changes)}. Undo that, or start a new run."
            )


def load_study(study: str | Path, settings: Sequence[str] = ()) -> Study:
    """Reads a study file, or the shipped study of that name, and applies `KEY=VALUE` settings."""
    path = _find(Path(study))
    name = re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-")[:60] or "study"
    values = apply_settings({"name": name} | read_document(path), settings)
    return validated(Study, values, f"{path} with --set" if settings else path)


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    shipped = {file.stem: file for file in bundled("jobs").glob("*.yaml")}
    if path.stem in shipped and str(path.parent) in (".", "jobs"):
        return shipped[path.stem]
    raise StudyError(f"{path}: there is no such study file or shipped study. {suggest(path.stem, shipped)}")


def _flattened(section: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.model_dump(mode="json").items():
        if isinstance(inner := getattr(section, key), Section):
            yield from _flattened(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, value
