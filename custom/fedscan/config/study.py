"""The study file: what to train, and how. docs/studies.md describes each key."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fedscan.config.bundled import bundled
from fedscan.config.combinations import conflicts
from fedscan.config.document import Name, Section, apply_settings, read_document, validated
from fedscan.config.positive import plain_positive
from fedscan.config.sections import (
    Classification,
    CrossValidation,
    Generation,
    Label,
    Network,
    Optimizer,
    Privacy,
    Pruning,
    Segmentation,
    SplitShares,
)
from fedscan.errors import StudyError, suggest

MAX_SITES = 128  # What the encryption's noise budget allows: see aggregation/bfv.py.
IGNORE, NORMAL = "ignore", "normal"
_MAY_CHANGE_ON_RESUME = {"rounds", "deadline_seconds", "baselines"}
_DEFAULT_MODELS = {
    "segmentation": {"name": "unet-resnet18"},
    "classification": {"name": "resnet18.a1_in1k"},
    "detection": {"name": "yolov6-n"},
    "generation": {"name": "shared-generator", "backbone": "resnet18.a1_in1k"},
}


class Study(Section):
    name: Name = "study"
    task: Literal["segmentation", "classification", "detection", "generation"] = "segmentation"
    dataset: Name
    labels: tuple[Label, ...] = Field((), max_length=50)
    label_map: dict[Label, Label] = Field(default_factory=dict)
    strata: tuple[Label, ...] = Field((), max_length=10)
    window: tuple[float, float] | None = None
    colour: bool = False
    model: Network = Network()
    image_size: int = Field(128, ge=32, le=2048)
    rounds: int = Field(20, ge=1, le=10_000)
    epochs: int = Field(1, ge=1, le=1000)
    batch_size: int = Field(16, ge=2, le=4096)
    seed: int = Field(0, ge=0, lt=2**32)
    strategy: Literal["fedavg", "fedbn", "fedprox"] = "fedavg"
    proximal_mu: float = Field(0.01, gt=0)
    topology: Literal["star", "edges", "serverless"] = "star"
    edges: int = Field(3, ge=1, le=32)
    edge_rounds: int = Field(1, ge=1, le=100)
    warm_up_passes: int = Field(0, ge=0, le=100)
    fine_tune_epochs: int = Field(0, ge=0, le=1000)
    ensemble: bool = False
    optimizer: Optimizer = Optimizer()
    augmentation: Literal["standard", "strong", "any-way-up", "perspective", "none"] = "standard"
    balance: Literal["none", "oversample", "undersample", "smote", "weights"] = "none"
    precision: Literal["auto", "fp32"] = "auto"
    split: SplitShares = SplitShares()
    cross_validation: CrossValidation | None = None
    segmentation: Segmentation = Segmentation()
    classification: Classification = Classification()
    generation: Generation = Generation()
    pruning: Pruning | None = None
    privacy: Privacy | None = None
    baselines: bool = False
    encryption: bool = True
    release_model: bool = False
    sites: tuple[Name, ...] = Field((), max_length=MAX_SITES)
    quorum: int | None = Field(None, ge=1, le=MAX_SITES)
    deadline_seconds: int = Field(3600, ge=1)

    @model_validator(mode="after")
    def _is_complete_and_consistent(self) -> Self:
        given = {key: value for key, value in self.model if value}
        filled: dict[str, Any] = {"model": self.model.model_copy(update=_DEFAULT_MODELS[self.task] | given)}
        if self.task == "classification" and self.model.frozen and "augmentation" not in self.model_fields_set:
            filled["augmentation"] = "none"
        if self.pruning and self.pruning.after_round is None:
            filled["pruning"] = self.pruning.model_copy(update={"after_round": (self.rounds + 1) // 3})
        self.__dict__.update(filled)
        self.model_fields_set.update(filled)
        if reasons := list(conflicts(self)):
            raise ValueError(" Also, ".join(reasons))
        return self

    @property
    def classes(self) -> tuple[str, ...]:
        """What the network tells apart."""
        if self.task == "segmentation":
            return "background", "lesion"
        return tuple(label for label in self.labels if label != NORMAL or self.task != "detection")

    @property
    def positive(self) -> tuple[str, ...]:
        """The classes that sensitivity is about. With none, it is not reported."""
        return self.classification.positive or plain_positive(self.labels)

    @property
    def channels(self) -> int:
        return 3 if self.colour else 1

    @property
    def caches_features(self) -> bool:
        is_fixed = self.model.frozen and self.augmentation == "none" and self.model.head != "attention"
        return self.task == "classification" and is_fixed

    @property
    def uses_true_regions(self) -> bool:
        """Whether cases are cut with their true masks, which every score must then say."""
        cuts = {"segmentation": self.segmentation.roi_margin, "classification": self.classification.patch_size}
        return cuts.get(self.task) is not None

    @property
    def shows_own_model(self) -> bool:
        """Whether other sites can read a site's own update."""
        return self.topology == "serverless" or self.task == "generation"

    @property
    def can_lose_a_site(self) -> bool:
        return self.quorum is not None or self.topology == "serverless"

    @property
    def edge_names(self) -> list[str]:
        return [f"edge-{number + 1}" for number in range(self.edges if self.topology == "edges" else 0)]

    @property
    def legs(self) -> int:
        """How often in a round a site trains and sends."""
        return self.edge_rounds if self.topology == "edges" else 1

    @property
    def last_dense_round(self) -> int:
        return self.pruning.after_round or 0 if self.pruning else self.rounds

    def edges_of(self, sites: Sequence[str]) -> dict[str, list[str]]:
        """Each edge that is used, with its hospitals."""
        names = self.edge_names[: len(sites)]
        return {name: sorted(sites)[index :: len(names)] for index, name in enumerate(names)}

    def quorum_of(self, sites: int) -> int:
        return self.quorum or sites - (self.topology == "serverless" and sites > 2)

    def weight_of(self, training_cases: int) -> int:
        """In the average. A generator must serve a small site's modality as well as a large one's."""
        return 1 if self.task == "generation" else training_cases

    @property
    def fingerprint(self) -> str:
        """What a site approves and the run's key is bound to. It covers all that may not change on resuming."""
        text = json.dumps(self.model_dump(mode="json", exclude=_MAY_CHANGE_ON_RESUME), sort_keys=True)
        return f"{self.name}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"

    def refuse_changes_from(self, earlier: "Study") -> None:
        before = dict(_flattened(earlier))
        changes = [
            f"{key} was {json.dumps(old)} and is now {json.dumps(value)}"
            for key, value in _flattened(self)
            if value != (old := before.get(key))
            and (key not in _MAY_CHANGE_ON_RESUME or (key == "rounds" and value < old))
        ]
        if changes:
            raise StudyError(
                f"The study has changed since the run began: {'; '.join(changes)}. Undo that, or start a new run."
            )


def load_study(study: str | Path, settings: Sequence[str] = ()) -> Study:
    """Reads a study file, or the shipped study of that name, and applies `KEY=VALUE` settings."""
    path = find_study(Path(study))
    name = re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-")[:60] or "study"
    values = apply_settings({"name": name} | read_document(path), settings)
    return validated(Study, values, f"{path} with --set" if settings else path)


def find_study(path: Path) -> Path:
    if path.is_file():
        return path
    shipped = {file.stem: file for file in bundled("jobs").glob("*.yaml")}
    if path.stem in shipped and str(path.parent) in (".", "jobs"):
        return shipped[path.stem]
    raise StudyError(f"{path}: there is no such study file or shipped study. {suggest(path.stem, shipped)}")


def _flattened(section: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.model_dump(mode="json").items():
        if isinstance(inner := getattr(section, key), Section):
            yield prefix + key, "on"
            yield from _flattened(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, value
