"""A saved model: `model.safetensors`, and `model.json` with all else that predicting needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field, model_validator

from fedscan import __version__
from fedscan.artifacts.format1 import migrated_card
from fedscan.artifacts.record import Record
from fedscan.artifacts.weights import Weights, load_weights, save_weights
from fedscan.config.cohort import Cohort
from fedscan.config.model_spec import ModelSpec
from fedscan.config.preprocessing import Preprocessing
from fedscan.config.target import Target
from fedscan.metrics.summable import Threshold

CARD_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
OWN_MODEL, GLOBAL_MODEL, UNPRUNED_MODEL, ENSEMBLE_MODEL = "model", "global-model", "unpruned-model", "ensemble-model"
RUN_ID = "[A-Za-z0-9_-]*"


class Inference(BaseModel):
    """How a network's outputs become answers."""

    precision: Literal["auto", "fp32"] = "auto"
    average_flips: bool = True
    lesion_threshold: float = 0.5
    roi_margin: int | None = None  # Pixels kept around a given box. Null takes the whole image.
    patch_size: int | None = None  # The side of the square that a classifier cuts around a given box.
    gmm: bool = False
    calls_at_threshold: bool = True  # Otherwise a classifier calls its likeliest class.
    draws_masks: bool = False  # A generator's second channel is a mask.
    fixed_features: bool = False  # The backbone is frozen and saw no augmentation.

    @property
    def uses_true_regions(self) -> bool:
        return self.roi_margin is not None or self.patch_size is not None


class ModelCard(Record):
    """`model.json`. Predicting and scoring read nothing else."""

    format: Literal[2] = 2  # type: ignore[assignment]
    fedscan: str = __version__
    name: str
    run: str = Field("", pattern=f"^{RUN_ID}$")  # Its sites keep a record of its cases under this name.
    network: ModelSpec
    target: Target
    preprocessing: Preprocessing
    inference: Inference = Inference()
    cohort: Cohort = Cohort()
    strata: tuple[str, ...] = ()
    synthetic: bool = False
    threshold: Threshold = None  # Chosen on validation cases.
    only_site: str | None = None  # The one site that a generator which was never averaged can draw for.
    # For the record only: the keys that were planned, and all of the study's.
    plan: dict[str, Any] = Field(default_factory=dict)
    study: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, card: Any) -> Any:
        try:
            return migrated_card(card) if isinstance(card, dict) and card.get("format") == 1 else card
        except (KeyError, TypeError) as error:
            raise ValueError(f"it lacks {error}") from None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def classes(self) -> tuple[str, ...]:
        return self.target.classes

    @property
    def task(self) -> str:
        return self.network.task


def save_model(folder: Path, card: ModelCard, weights: Weights) -> None:
    save_weights(folder / WEIGHTS_FILE, weights)
    card.write(folder / CARD_FILE)


def load_model(folder: Path) -> tuple[ModelCard, Weights]:
    folder = model_folder(folder)
    return ModelCard.read(folder / CARD_FILE), load_weights(folder / WEIGHTS_FILE)


def model_folder(folder: Path) -> Path:
    """The folder itself, or the model of a run or of a site's results."""
    return folder / OWN_MODEL if not (folder / CARD_FILE).exists() and (folder / OWN_MODEL).is_dir() else folder


def as_ensemble(members: Sequence[Weights]) -> Weights:
    return {f"{index}/{name}": tensor for index, member in enumerate(members) for name, tensor in member.items()}


def members_of(weights: Weights) -> list[Weights]:
    """An ordinary model is an ensemble of one."""
    members: dict[str, Weights] = {}
    for key, tensor in weights.items():
        index, _, name = key.rpartition("/")
        members.setdefault(index, {})[name] = tensor
    return [members[index] for index in sorted(members)]


def global_model_in(site_results: Path) -> Path:
    """A site keeps the global model apart only when its own differs from it."""
    return site_results / (GLOBAL_MODEL if (site_results / GLOBAL_MODEL).exists() else OWN_MODEL)
