"""What every task does alike, and what each must supply."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import lightning
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedscan.algorithms.fixed_point import Weights
from fedscan.artifacts.gallery import Picture
from fedscan.config.study import Study
from fedscan.data.case import Case
from fedscan.data.regions import Mask, Pixels
from fedscan.errors import ModelError
from fedscan.metrics.estimates import CaseScores
from fedscan.models import build_network
from fedscan.tasks.hardware import best_device, mixed_precision

Item = TypeVar("Item")
Sample = NDArray[Any]
Rows = list[dict[str, float]]

_WARM_UP = 0.08  # As a share of all training.
_FINAL_RATE = 0.02
_MOST_IMAGES, _MOST_PIXELS = 8, 8_000_000


class Task(lightning.LightningModule, ABC):
    def __init__(self, study: Study, *, start: bool = False) -> None:
        super().__init__()
        self.study = study
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(study.seed)
            self.network = build_network(study.model, start=start)
        self.network.to(memory_format=torch.channels_last)
        self.to(best_device())
        self.optimizer = self.new_optimizer()
        self.span = (0.0, 1.0)  # The part of the whole schedule that the next `fit` covers.
        self.anchor: list[Tensor] = []  # FedProx pulls the weights towards these.
        self.losses: list[Tensor] = []

    @property
    @abstractmethod
    def recipe(self) -> str:
        """Every setting that `prepare` depends on. Samples are cached under it."""

    @abstractmethod
    def prepare(self, case: Case, image: Pixels, mask: Mask) -> Sample:
        """What training keeps of a case. Raises UnusableFile if the case does not suit the task."""

    @abstractmethod
    def loss(self, batch: Tensor) -> Tensor:
        """Augments a stack of samples and gives its loss."""

    @abstractmethod
    def score_samples(self, batch: Tensor) -> Rows:
        """Quick scores at the working size, for validation."""

    @abstractmethod
    def score_cases(self, cases: Sequence[Case]) -> CaseScores:
        """Full scores at each image's own size, made just as `predict` would."""

    @abstractmethod
    def illustrate(self, cases: Sequence[Case], scores: CaseScores) -> list[Picture]:
        """Pictures of telling cases, for a site's own report."""

    def run_network(self, images: Tensor) -> Any:
        with mixed_precision(self.study, self.device):
            return self.network(images.to(self.device, memory_format=torch.channels_last))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer  # Always the same one, so that its moments carry from round to round.

    def training_step(self, batch: Tensor, index: int) -> Tensor:
        first, last = self.span
        progress = first + (last - first) * (index + 0.5) / self.trainer.num_training_batches
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * learning_rate_factor(progress)
        loss = self.loss(batch)
        self.losses.append(loss.detach())
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # The gradient of FedProx's mu/2·|w − anchor|², added directly.
        for parameter, anchor in zip(self.parameters(), self.anchor, strict=False):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self.study.proximal_mu)
        if self.study.optimizer.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.parameters(), self.study.optimizer.max_gradient_norm, foreach=True)

    def weights(self) -> Weights:
        return {name: to_array(tensor) for name, tensor in self.network.state_dict().items()}

    def load_weights(self, weights: Weights, *, partial: bool = False) -> None:
        try:
            mismatch = self.network.load_state_dict(
                {n: torch.from_numpy(w) for n, w in weights.items()}, strict=not partial
            )
        except RuntimeError:
            mismatch = None
        if mismatch is None or mismatch.unexpected_keys:
            raise ModelError(f"The weights are not those of {self.study.model.name}. Use files from one run.")

    def batch_norm_names(self) -> list[str]:
        layers = (item for item in self.network.named_modules() if isinstance(item[1], nn.modules.batchnorm._BatchNorm))
        return [f"{prefix}.{name}" for prefix, layer in layers for name in layer.state_dict()]

    def new_optimizer(self, pace: float = 1) -> torch.optim.Optimizer:
        options = self.study.optimizer
        named = list(self.network.named_parameters())
        rates = {True: options.learning_rate * options.backbone_factor, False: options.learning_rate}
        groups = [
            {"params": [p for name, p in named if name.startswith("encoder.") == in_backbone], "peak_lr": pace * rate}
            for in_backbone, rate in rates.items()
        ]
        if options.name == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, weight_decay=options.weight_decay, fused=True)
        return torch.optim.AdamW(groups, weight_decay=options.weight_decay, fused=True)


def in_batches(items: Iterable[Item], pixels_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Batches of full-size images, smaller when the images are large."""
    batch: list[Item] = []
    for item in items:
        batch.append(item)
        if len(batch) == _MOST_IMAGES or sum(map(pixels_of, batch)) > _MOST_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def learning_rate_factor(progress: float) -> float:
    """A short warm-up, then one cosine over all the rounds."""
    return min(1, progress / _WARM_UP) * (_FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2)


def to_array(tensor: Tensor) -> NDArray[Any]:
    """A copy, in row order."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()
