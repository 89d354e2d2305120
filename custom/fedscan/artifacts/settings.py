"""The settings that a run used, as its results keep them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from fedscan.config.traits import StudyTraits


class _Keys(BaseModel):
    """Keys that it does not name are kept as they are, so a record outlives any change to the study file."""

    model_config = ConfigDict(extra="allow")


class _Network(_Keys):
    name: str
    backbone: str | None = None


class _Pruning(_Keys):
    after_round: int | None = None


class _Privacy(_Keys):
    epsilon: float
    delta: float


class _Folds(_Keys):
    folds: int
    repeats: int


class _Split(_Keys):
    fold: tuple[int, int] | None = None


class RunSettings(_Keys, StudyTraits):
    """Every key of the study, with its plan applied. Those named here are the ones that a report relies on."""

    name: str
    task: str
    labels: tuple[str, ...]
    strata: tuple[str, ...]
    model: _Network
    rounds: int
    strategy: str
    topology: str
    edge_rounds: int
    warm_up_passes: int
    fine_tune_epochs: int
    split: _Split
    cross_validation: _Folds | None
    segmentation: _Keys
    classification: _Keys
    pruning: _Pruning | None
    privacy: _Privacy | None
    baselines: bool
    encryption: bool

    @model_validator(mode="before")
    @classmethod
    def _from_a_study(cls, keys: Any) -> Any:
        return keys.model_dump(mode="json") if isinstance(keys, BaseModel) else keys
