"""A saved model: `model.safetensors`, and `model.json` with all else that predicting needs."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fedscan import __version__
from fedscan.algorithms.fixed_point import Weights
from fedscan.artifacts.record import Record
from fedscan.config.study import Network, Study
from fedscan.errors import ModelError
from fedscan.files import replacing

CARD_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"
OWN_MODEL, GLOBAL_MODEL = "model", "global-model"


class Preprocessing(BaseModel):
    """In the order applied."""

    channels: Literal["grey"] = "grey"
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

    @classmethod
    def of(cls, study: Study, *, synthetic: bool = False) -> Self:
        preprocessing = Preprocessing(
            window=study.window, roi_margin=study.segmentation.roi_margin, image_size=study.image_size
        )
        classes = ("background", "lesion")
        return cls(network=study.model, classes=classes, preprocessing=preprocessing, study=study, synthetic=synthetic)


def save_model(folder: Path, card: ModelCard, weights: Weights) -> None:
    save_weights(folder / WEIGHTS_FILE, weights)
    card.write(folder / CARD_FILE)


def load_model(folder: Path) -> tuple[ModelCard, Weights]:
    if not (folder / CARD_FILE).exists() and (folder / OWN_MODEL / CARD_FILE).exists():  # A run, or a site's results.
        folder = folder / OWN_MODEL
    return ModelCard.read(folder / CARD_FILE), load_weights(folder / WEIGHTS_FILE)


def global_model_in(site_results: Path) -> Path:
    """A site keeps the global model apart only when its own differs from it."""
    return site_results / (GLOBAL_MODEL if (site_results / GLOBAL_MODEL).exists() else OWN_MODEL)


def save_weights(path: Path, weights: Weights, metadata: dict[str, str] | None = None) -> None:
    with replacing(path) as draft:
        # safetensors writes memory as it lies, and channels-last tensors do not lie in order.
        save_file({name: np.require(tensor, requirements="C") for name, tensor in weights.items()}, draft, metadata)


def load_weights(path: Path) -> Weights:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path}: cannot be read ({error}). Restore it from a copy.") from None
