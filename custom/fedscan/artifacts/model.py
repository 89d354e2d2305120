"""A saved model: `model.safetensors`, and `model.json` with all else that predicting needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from fedscan import __version__
from fedscan.artifacts.record import Record
from fedscan.artifacts.weights import Weights, load_weights, save_weights
from fedscan.config.sections import Network
from fedscan.config.study import Study

CARD_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
OWN_MODEL, GLOBAL_MODEL, UNPRUNED_MODEL, ENSEMBLE_MODEL = "model", "global-model", "unpruned-model", "ensemble-model"


class Preprocessing(BaseModel):
    """In the order applied."""

    channels: Literal["grey", "rgb"] = "grey"
    window: tuple[float, float] | None  # In HU for CT and SUV for PET. Null takes the file's own, or all values.
    roi_margin: int | None  # Pixels kept around a given box. Null takes the whole image.
    image_size: int
    resize: Literal["area, or bilinear when enlarging"] = "area, or bilinear when enlarging"
    intensity: Literal["zero mean and unit variance in each image"] = "zero mean and unit variance in each image"


class ModelCard(Record):
    fedscan: str = __version__
    network: Network
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    study: Study
    synthetic: bool = False
    threshold: float | None = None  # For the positive classes' probability, chosen on validation cases.
    only_site: str | None = None  # The one site that a generator which was never averaged can draw for.

    @classmethod
    def of(cls, study: Study, *, synthetic: bool = False) -> Self:
        preprocessing = Preprocessing(
            channels="rgb" if study.colour else "grey",
            window=study.window,
            roi_margin=study.segmentation.roi_margin if study.task == "segmentation" else None,
            image_size=study.image_size,
        )
        return cls(
            network=study.model, classes=study.classes, preprocessing=preprocessing, study=study, synthetic=synthetic
        )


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
