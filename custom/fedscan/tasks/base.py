"""What every task's LightningModule does alike, and what each must supply."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from fedscan.artifacts.gallery import Picture
from fedscan.artifacts.model import ModelCard
from fedscan.artifacts.weights import Weights
from fedscan.config.study import Study
from fedscan.data.balancing import Indices
from fedscan.data.cache import Sample
from fedscan.data.case import Case
from fedscan.data.index import DatasetIndex
from fedscan.data.labels import LabelNames
from fedscan.data.regions import Pixels
from fedscan.metrics.catalogue import Catalogue, catalogue_of
from fedscan.metrics.estimates import CaseScores, Values
from fedscan.metrics.summable import CaseCounts, SummableMetric
from fedscan.tasks.dataset import Batch, CaseDataset, prepared
from fedscan.tasks.network_module import NetworkModule, is_backbone, to_array
from fedscan.transforms import preprocessing_transforms
from fedscan.transforms.augmentation import AugmentBatch
from fedscan.transforms.pictures import packed, packed_batch, standardise
from fedscan.transforms.volume_augmentation import volume_augmentation

Rows = list[dict[str, Any]]  # One for each case.
CasePredictions = CaseScores | CaseCounts

WARM_UP = 0.08  # As a share of all training.
_FINAL_RATE = 0.02


class Task(NetworkModule, ABC):
    """The LightningModule of a task. Its card is all that it needs to predict, and it needs a study only to train.

    `validation_step` and `test_step` give a row for each case. Validation may cut corners, and testing answers just
    as `predict_step` does, which takes a list of images as they are read.
    """

    metric_kind: type[SummableMetric] | None = None  # None if its scores are means over cases.
    betas = (0.9, 0.999)
    background: str | None = None  # A label that is no class to it, and so is never balanced.
    scoring_batch = 16
    is_validated = True  # False where no score can choose among the rounds, and so the last is kept.

    def __init__(self, card: ModelCard, study: Study | None = None, *, start: bool = False) -> None:
        super().__init__(card, start=start)
        self._study = study
        self.target, self.preprocessing, self.inference = card.target, card.preprocessing, card.inference
        self.transforms = preprocessing_transforms(card.preprocessing)
        self.threshold = card.threshold
        self.span = (0.0, 1.0)  # The part of the whole schedule that the next `fit` covers.

    @property
    def study(self) -> Study:
        assert self._study, "A saved model is not trained again."
        return self._study

    @abstractmethod
    def prepare(self, case: Case, names: LabelNames) -> Sample:
        """What the cache keeps of a case."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def illustrate(self, dataset: CaseDataset, values: Values) -> list[Picture]:
        """Pictures of telling cases, for a site's own report."""

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        if not batch:  # Under differential privacy, a callback has taken it.
            return None
        loss = self.loss(batch)
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss

    def configure_optimizers(self) -> Any:
        """Always the same optimiser, so that its moments carry from round to round."""
        self.optimizer = self.optimizer or self.new_optimizer()
        (first, last), steps = self.span, self.trainer.estimated_stepping_batches
        schedule = LambdaLR(self.optimizer, lambda n: learning_rate_factor(first + (last - first) * (n + 0.5) / steps))
        return {"optimizer": self.optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Scoring moves only its images, and counts on the CPU."""
        return super().transfer_batch_to_device(batch, device, dataloader_idx) if self.training else batch

    def new_optimizer(self, lr_factor: float = 1) -> torch.optim.Optimizer:
        options, named = self.study.optimizer, list(self.network.named_parameters())
        factor = options.backbone_factor * getattr(self.network, "backbone_lr_factor", 1)
        rates = {True: options.learning_rate * factor, False: options.learning_rate}
        groups = [
            {"params": [p for name, p in named if is_backbone(name) == in_backbone], "initial_lr": lr_factor * rate}
            for in_backbone, rate in rates.items()
        ]
        if options.name == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, weight_decay=options.weight_decay, fused=True)
        return torch.optim.AdamW(groups, betas=self.betas, weight_decay=options.weight_decay, fused=True)

    def dataset(self, indexes: Sequence[DatasetIndex], split: str | None, secret: bytes = b"") -> CaseDataset:
        """One split's cases, prepared for this module."""
        card, keeps_masks = self.card, self.card.network.attends_to_masks
        recipe = f"{type(self).__name__} {card.preprocessing!r} {card.target!r} {card.inference!r} {keeps_masks}"
        entries = [entry for index in indexes for entry in prepared(index, split, recipe, self.prepare)]
        return CaseDataset(entries, self.training_view, secret=secret)

    def training_view(self, sample: Sample, seed: int) -> Sample:
        """What one training step sees of a sample. It may run in a loader's worker."""
        return sample

    def test_batches(self, dataset: CaseDataset) -> Iterable[Any] | None:
        """What `test_step` takes, if that is not batches of samples."""
        return None

    def balanced(self, training: CaseDataset) -> CaseDataset:
        """With any made-up samples of its rare classes."""
        return training

    def setup_site(self, site: str, training: CaseDataset) -> None:
        """Works out what depends on the local data, such as class weights. It is called before each round."""

    def epoch_of(self, order: Indices, random: np.random.Generator) -> Indices:
        """An epoch may be more or less than one pass."""
        return order

    def synthetic_sample(self, image: Pixels, mask: Any, label: str) -> Sample | None:
        """A generated image as a sample, if the task can learn from it."""
        return None

    @property
    def catalogue(self) -> Catalogue:
        return catalogue_of(self.card.task, self.target, self.card.strata, volumes=self.preprocessing.takes_volumes)

    @property
    def metric(self) -> SummableMetric | None:
        return self.metric_kind(self.target, self.card.strata, self.threshold) if self.metric_kind else None

    def predictions(self, values: Values, dataset: CaseDataset) -> CasePredictions:
        groups, strata = [case.group for case in dataset.cases], [case.stratum for case in dataset.cases]
        if metric := self.metric:
            return CaseCounts(values, groups, strata, metric, dataset.resampling_seed)
        return CaseScores(values, groups)

    def update(self) -> Weights:
        """What the site sends. A frozen backbone is no part of it."""
        return self.weights(trained_only=True)

    def take_in(self, average: Weights) -> None:
        """Lays an average of updates over the weights."""
        self.load_weights(average, partial=True)

    def local_weights(self) -> Weights:
        """What an average may not restore."""
        state = self.network.state_dict()
        return {name: to_array(state[name]) for name in self.batch_norm_names()}

    def scales_after(self, last_peaks: Mapping[str, float]) -> Mapping[str, float]:
        """The sizes that an update's tensors are expected to have, from the last average's."""
        return last_peaks

    @cached_property
    def augment(self) -> AugmentBatch:
        return AugmentBatch(self.preprocessing, self.study.augmentation, mirror=self.study.may_mirror)

    @cached_property
    def augment_volume(self) -> Compose:
        return volume_augmentation(self.preprocessing, self.study.augmentation, mirror=self.study.may_mirror)

    def standardise(self, images: Tensor) -> Tensor:
        return standardise(images, self.preprocessing)

    def packed_picture(self, image: Pixels) -> Any:
        """A 2D image through the transforms, as the cache keeps it."""
        return packed(self.transforms({"image": image})["image"])

    def packed_pictures(self, images: Sequence[Pixels]) -> Tensor:
        return packed_batch([self.transforms({"image": image}) for image in images])


def learning_rate_factor(progress: float) -> float:
    """A short warm-up, then one cosine over all the rounds."""
    return min(1, progress / WARM_UP) * (_FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2)
