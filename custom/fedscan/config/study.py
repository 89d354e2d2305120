"""The study file: what to train, and how. docs/studies.md describes each key."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from fedscan import registry
from fedscan.config.applicability import VOLUME_KEYS, idle_keys
from fedscan.config.bundled import bundled
from fedscan.config.cohort import Cohort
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
from fedscan.config.target import MAX_CLASSES
from fedscan.config.traits import StudyTraits
from fedscan.errors import StudyError, suggest

MAX_SITES = 128  # What the encryption's noise budget allows: see aggregation/bfv.py.
IGNORE, NORMAL = "ignore", "normal"
_MAY_CHANGE_ON_RESUME = {"rounds", "deadline_seconds", "baselines"}
PLANNED_KEYS = {"rounds", "epochs", "batch_size", "image_size", "model", "optimizer", "augmentation", "mirror"}
PLANNED_KEYS |= {"colour", "exclusive", *VOLUME_KEYS}
# Any other key counts only where it differs from its default, so that a new key changes no approved id.
_ALWAYS_IN_THE_ID = {
    *("name", "task", "dataset", "labels", "label_map", "strata", "window", "colour", "model", "image_size", "epochs"),
    *("batch_size", "seed", "strategy", "proximal_mu", "topology", "edges", "edge_rounds", "warm_up_passes"),
    *("fine_tune_epochs", "ensemble", "optimizer", "augmentation", "balance", "precision", "split", "cross_validation"),
    *("segmentation", "classification", "generation", "pruning", "privacy", "encryption", "release_model", "sites"),
    "quorum",
}
_DEFAULT_MODELS = {
    "segmentation": {"name": "unet-resnet18"},
    "classification": {"name": "resnet18.a1_in1k"},
    "detection": {"name": "yolov6-n"},
    "generation": {"name": "shared-generator", "backbone": "resnet18.a1_in1k"},
}


class Study(Section, StudyTraits):
    """A study file. The keys that it leaves out and that depend on the data are filled in by `planned`.

    The defaults here are part of every approved id, and so never change. Better ones belong in the planner.
    """

    name: Name = "study"
    task: Literal["segmentation", "classification", "detection", "generation"] = "segmentation"
    dataset: Name
    labels: tuple[Label, ...] = Field((), max_length=MAX_CLASSES)
    label_map: dict[Label, Label] = Field(default_factory=dict)
    strata: tuple[Label, ...] = Field((), max_length=10)
    window: tuple[float, float] | None = None
    colour: bool = False
    slices: bool = False
    exclusive: bool | None = None
    normalisation: Literal["auto", "window", "zscore", "percentiles"] = "auto"
    spatial_dims: int | None = Field(None, ge=2, le=3)
    orientation: Annotated[str, StringConstraints(to_upper=True)] | None = None
    spacing_mm: tuple[Annotated[float, Field(ge=0.01, le=100)], ...] | None = Field(None, min_length=2, max_length=3)
    patch_size: tuple[Annotated[int, Field(ge=4, le=1024)], ...] | None = Field(None, min_length=2, max_length=3)
    patches_per_case: int | None = Field(None, ge=1, le=10_000)
    mirror: bool | None = None
    model: Network = Network()
    image_size: int = Field(128, ge=32, le=2048)
    rounds: int = Field(20, ge=1, le=10_000)
    epochs: int = Field(1, ge=1, le=1000)
    batch_size: int = Field(16, ge=2, le=4096)
    seed: int = Field(0, ge=0, lt=2**32)
    strategy: Label = Field("fedavg", examples=["fedavg", "fedbn", "fedprox"])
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
    allow_empty_splits: bool = False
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

    @field_validator("strategy")
    @classmethod
    def _is_installed(cls, name: str) -> str:
        if name not in (known := registry.registered("fedscan.strategies")):
            raise ValueError(f"there is no strategy '{name}'. {suggest(name, known)}")
        return name

    @model_validator(mode="after")
    def _is_complete_and_consistent(self) -> Self:
        given = {key: value for key, value in self.model if value}
        filled: dict[str, Any] = {"model": _filled(self.model, _DEFAULT_MODELS[self.task] | given)}
        if self.task == "classification" and self.model.frozen and "augmentation" not in self.model_fields_set:
            filled["augmentation"] = "none"
        if self.pruning and self.pruning.after_round is None:
            filled["pruning"] = _filled(self.pruning, {"after_round": (self.rounds + 1) // 3})
        self.__dict__.update(filled)
        if reasons := list(conflicts(self)):
            raise ValueError(" Also, ".join(reasons))
        return self

    def sets(self, key: str) -> bool:
        return key in self.model_fields_set

    def as_written(self) -> dict[str, Any]:
        """Only the keys that it sets, as a job carries them."""
        return self.model_dump(mode="json", exclude_unset=True)

    def planned(self, settings: Mapping[str, Any]) -> Self:
        """With a plan's settings in the keys that it leaves out. A plan can change nothing that the study says."""
        if others := sorted(set(settings) - PLANNED_KEYS):
            raise StudyError(f"A plan cannot set '{others[0]}'.")
        written = {key: value for key, value in self.as_written().items() if value is not None or key not in settings}
        nested = {key: settings.get(key, {}) | written.get(key, {}) for key in ("model", "optimizer")}
        nested["model"]["args"] = settings.get("model", {}).get("args", {}) | self.model.args
        nested["model"] |= {key: path for key in ("weights", "start_from") if (path := getattr(self.model, key))}
        return validated(type(self), {**settings, **written, **nested}, "With the plan for this data")

    @property
    def wants_batch_norm(self) -> bool:
        return bool(registry.load("fedscan.strategies", self.strategy).STRATEGY.keeps_batch_norm_local)

    @property
    def may_mirror(self) -> bool:
        return self.mirror is not False

    @property
    def leaves_the_network_open(self) -> bool:
        return "name" not in self.model.model_fields_set

    @property
    def takes_slices(self) -> bool:
        """Whether each slice of a volume is a case. Boxes, generators and cut regions exist only in 2D."""
        return self.slices or self.task in ("detection", "generation") or self.uses_true_regions

    @property
    def cohort(self) -> Cohort:
        return Cohort(
            dataset=self.dataset,
            labels=self.labels,
            label_map=self.label_map,
            background=NORMAL if self.task == "detection" or self.exclusive is False else None,
            labels_may_name_structures=self.task == "segmentation",
            window=self.window,
            slices=self.takes_slices,
            split=self.split,
        )

    @property
    def positive(self) -> tuple[str, ...]:
        """The classes that sensitivity is about. With none, it is not reported."""
        return self.classification.positive or plain_positive(self.labels)

    @property
    def caches_features(self) -> bool:
        is_fixed = self.model.frozen and self.augmentation == "none" and self.model.head != "attention"
        return self.task == "classification" and is_fixed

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
        keys = self.model_dump(mode="json", include=_ALWAYS_IN_THE_ID) | {
            key: value
            for key, value in self.model_dump(mode="json", exclude_defaults=True).items()
            if key not in _ALWAYS_IN_THE_ID | _MAY_CHANGE_ON_RESUME
        }
        for network in (keys["model"], keys["generation"]["classifier"], keys["generation"]["segmenter"]):
            if not network["args"]:
                del network["args"]
        text = json.dumps(keys, sort_keys=True)
        return f"{self.name}-{hashlib.sha256(text.encode()).hexdigest()[:24]}"

    def continued_as(self, later: Study) -> Self:
        """This study, with the few keys that a resumed run may take from a later one."""
        return self.model_copy(update={key: getattr(later, key) for key in _MAY_CHANGE_ON_RESUME})

    def record(self) -> dict[str, Any]:
        """Its keys, for a later study to be compared with. Rounds that are left to the plan are not among them."""
        return self.model_dump(mode="json", exclude=None if self.sets("rounds") else {"rounds"})

    def changes_from(self, earlier: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """Each key that has changed since that record, with both values. A key that it lacks is newer than it."""
        before, now = dict(_flattened(earlier)), _flattened(self.model_dump(mode="json"))
        return {key: (before[key], value) for key, value in now if before.get(key, value) != value}

    def refuse_changes_from(self, earlier: Mapping[str, Any]) -> None:
        changes = [
            f"{key} was {json.dumps(old)} and is now {json.dumps(value)}"
            for key, (old, value) in self.changes_from(earlier).items()
            if key not in _MAY_CHANGE_ON_RESUME or (key == "rounds" and value < old)
        ]
        if changes:
            raise StudyError(
                f"The study has changed since the run began: {'; '.join(changes)}. Undo that, or start a new run."
            )


def load_study(study: str | Path, settings: Sequence[str] = (), *, resuming: bool = False) -> Study:
    """Reads a study file, or the shipped study of that name, and applies `KEY=VALUE` settings.

    A key that can have no effect is refused, unless a setting has just switched off what it belongs to, or a run
    that is being resumed began with it.
    """
    path = find_study(Path(study))
    name = re.sub(r"[^A-Za-z0-9]+", "-", path.stem).strip("-")[:60] or "study"
    in_file, source = {"name": name} | read_document(path), f"{path} with --set" if settings else path
    loaded = validated(Study, apply_settings(in_file, settings), source)
    idle = {} if resuming else idle_keys(loaded)
    if idle and settings:
        with suppress(StudyError):  # The file need not be a whole study by itself.
            own = idle_keys(validated(Study, in_file, path))
            typed = dict(_flattened(apply_settings({}, settings)))
            idle = {key: why for key, why in idle.items() if key in own or any(t.startswith(key) for t in typed)}
    if idle:
        lines = (f"{source}: '{key}' would have no effect, since {why}. Remove it." for key, why in idle.items())
        raise StudyError("\n".join(lines))
    return loaded


def find_study(path: Path) -> Path:
    if path.is_file():
        return path
    shipped = {file.stem: file for file in bundled("jobs").glob("*.yaml")}
    if path.stem in shipped and str(path.parent) in (".", "jobs"):
        return shipped[path.stem]
    raise StudyError(f"{path}: there is no such study file or shipped study. {suggest(path.stem, shipped)}")


def _filled[Filled: Section](section: Filled, values: Mapping[str, Any]) -> Filled:
    """With those values, which still count as left out."""
    filled = section.model_copy()
    filled.__dict__.update(values)
    return filled


def _flattened(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        if isinstance(value, dict) and key not in ("label_map", "args"):
            yield prefix + key, "on"
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
