"""What every task does alike, and what each must supply."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

import lightning
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedscan.artifacts.gallery import Picture
from fedscan.artifacts.weights import Weights
from fedscan.config.study import Study
from fedscan.data.balancing import Indices
from fedscan.data.case import NORMAL, Case, UnusableFile
from fedscan.data.examine import Sample
from fedscan.data.regions import Mask, Pixels
from fedscan.errors import ModelError, StudyError
from fedscan.metrics.estimates import CaseScores, Values, columns_of
from fedscan.metrics.summable import CaseCounts, SummableMetric
from fedscan.models import _pruning as pruning
from fedscan.models import build_network
from fedscan.tasks.dataset import Batch, CaseDataset
from fedscan.tasks.hardware import avoid_crashing_kernels, best_device, mixed_precision, run_on_every_gpu

Item = TypeVar("Item")
Rows = list[dict[str, Any]]
CasePredictions = CaseScores | CaseCounts

WARM_UP = 0.08  # As a share of all training.
_FINAL_RATE = 0.02
_MOST_IMAGES, _MOST_PIXELS = 16, 8_000_000


class Task(lightning.LightningModule, ABC):
    tallier_kind: type[SummableMetric] | None = None  # None if its scores are means over cases.
    betas = (0.9, 0.999)
    background: str | None = None  # A label that is no class to it, and so is never balanced.

    def __init__(self, study: Study, *, start: bool = False) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.study = study
        self.threshold: float | None = None
        self.span = (0.0, 1.0)  # The part of the whole schedule that the next `fit` covers.
        self.anchor: list[Tensor] = []  # FedProx pulls the weights towards these.
        self.losses: list[Tensor] = []
        self.find_gradients: Callable[[Batch], Tensor] = self.backward_pass
        self._build(start)

    @property
    @abstractmethod
    def recipe(self) -> str:
        """Every setting that `prepare` depends on. Samples are cached under it."""

    @abstractmethod
    def prepare(self, case: Case, image: Pixels, mask: Mask) -> Sample:
        """What training keeps of a case. Raises UnusableFile if the case does not suit the task."""

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """Augments a batch and gives its loss."""

    @abstractmethod
    def score_samples(self, batch: Batch, final: bool) -> Rows:
        """A row for each sample. Unless `final`, it may cut corners."""

    @abstractmethod
    def illustrate(self, shelf: CaseDataset, values: Values) -> list[Picture]:
        """Pictures of telling cases, for a site's own report."""

    def shelve(self, shelf: CaseDataset) -> CaseDataset:
        """A task may hold its samples in another form."""
        return shelf

    def balanced(self, training: CaseDataset) -> CaseDataset:
        """A task may add made-up samples of its rare classes."""
        return training

    def meet(self, site: str, training: CaseDataset) -> None:
        """Tells the task where it trains, and on what."""

    def epoch_of(self, order: Indices, random: np.random.Generator) -> Indices:
        """A task may make an epoch of more or less than one pass."""
        return order

    def scales_after(self, last_peaks: Mapping[str, float]) -> Mapping[str, float]:
        """The sizes that an update's tensors are expected to have, from the last average's."""
        return last_peaks

    @torch.no_grad()
    def score(self, shelf: CaseDataset, *, final: bool = False) -> CasePredictions:
        """With `final`, cases are answered just as `predict` would."""
        self.eval()
        rows = [row for batch in shelf.batches() for row in self.score_samples(batch, final)]
        return self.evidence(columns_of(rows), shelf)

    @property
    def metric(self) -> SummableMetric | None:
        return self.tallier_kind(self.study, self.threshold) if self.tallier_kind else None

    def evidence(self, values: Values, shelf: CaseDataset) -> CasePredictions:
        cases = shelf.cases
        groups = [case.group for case in cases]
        if metric := self.metric:
            return CaseCounts(values, groups, [case.stratum for case in cases], metric, shelf.resampling_seed)
        return CaseScores(values, groups)

    def run_network(self, images: Tensor, network: nn.Module | None = None) -> Any:
        with mixed_precision(self.study, self.device):
            images = images.to(self.device, memory_format=torch.channels_last)
            return run_on_every_gpu(self.network if network is None else network, images)

    def logits(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The network's answer, and its second head's if it has one."""
        output = self.run_network(images)
        return (output.float(), None) if isinstance(output, Tensor) else (output[0].float(), output[1].float())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.frozen_layers():
            layer.training = False
        return self

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer  # Always the same one, so that its moments carry from round to round.

    def training_step(self, batch: Batch, index: int) -> None:
        first, last = self.span
        progress = first + (last - first) * (index + 0.5) / self.trainer.num_training_batches
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * learning_rate_factor(progress)
        self.optimizer.zero_grad()
        self.losses.append(self.find_gradients(batch))
        self.adjust_gradients()
        self.optimizer.step()

    def backward_pass(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        loss.backward()
        return loss.detach()

    def adjust_gradients(self) -> None:
        # The gradient of FedProx's mu/2·|w − anchor|², added directly.
        for parameter, anchor in zip(self.parameters(), self.anchor, strict=False):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self.study.proximal_mu)
        if self.study.optimizer.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.parameters(), self.study.optimizer.max_gradient_norm, foreach=True)

    def new_optimizer(self, pace: float = 1) -> torch.optim.Optimizer:
        options = self.study.optimizer
        named = list(self.network.named_parameters())
        factor = options.backbone_factor * getattr(self.network, "backbone_pace", 1)
        rates = {True: options.learning_rate * factor, False: options.learning_rate}
        groups = [
            {"params": [p for name, p in named if name.startswith("encoder.") == in_backbone], "peak_lr": pace * rate}
            for in_backbone, rate in rates.items()
        ]
        if options.name == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, weight_decay=options.weight_decay, fused=True)
        return torch.optim.AdamW(groups, betas=self.betas, weight_decay=options.weight_decay, fused=True)

    def frozen_layers(self) -> list[nn.Module]:
        return list(self.network.get_submodule("encoder").modules()) if self.study.model.frozen else []

    def weights(self, *, trained_only: bool = False) -> Weights:
        skipped = ("encoder.",) if trained_only and self.frozen_layers() else ()
        return {n: to_array(tensor) for n, tensor in self.network.state_dict().items() if not n.startswith(skipped)}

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

    def load_weights(self, weights: Weights, *, partial: bool = False) -> None:
        """Whole weights bring their own shape, pruned or not."""
        if self.study.pruning and not partial:
            self._fit_shape_to(weights)
        try:
            tensors = {name: torch.from_numpy(tensor) for name, tensor in weights.items()}
            mismatch = self.network.load_state_dict(tensors, strict=not partial)
        except RuntimeError:
            mismatch = None
        if mismatch is None or mismatch.unexpected_keys:
            raise ModelError(f"The weights are not those of {self.study.model.name}. Use files from one run.")

    def deploy(self, weights: Weights) -> None:
        """Loads a saved model in its quickest form."""
        self.load_weights(weights)

    def batch_norm_names(self) -> list[str]:
        frozen = set(self.frozen_layers())
        return [
            f"{prefix}.{name}"
            for prefix, layer in self.network.named_modules()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer not in frozen
            for name in layer.state_dict()
        ]

    def prune(self) -> None:
        assert self.study.pruning
        example = torch.zeros(2, self.study.channels, self.study.image_size, self.study.image_size)
        self.network.cpu().to(memory_format=torch.contiguous_format)
        pruning.prune(
            self.network,
            example,
            self.study.pruning,
            frozen=set(self.frozen_layers()),
            norms_are_shared=self.study.strategy != "fedbn",
        )
        self._settle(is_pruned=True)

    def _build(self, start: bool = False) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.study.seed)
            self.network = build_network(self.study, start=start)
        if self.study.model.frozen:
            if not hasattr(self.network, "encoder"):
                raise StudyError(f"{self.study.model.name} has no backbone to freeze. Remove 'model.frozen'.")
            self.network.get_submodule("encoder").requires_grad_(False)
        if self.study.privacy:
            from fedscan.models._norms import without_batch_norm

            self.network = without_batch_norm(self.network, self.study)
        self._settle(is_pruned=False)

    def _fit_shape_to(self, weights: Weights) -> None:
        shapes = {name: tensor.shape for name, tensor in weights.items()}
        if self.is_pruned and shapes != self._shapes():
            self._build()
        if shapes != self._shapes():
            pruning.shrink_to(self.network, shapes)
            self._settle(is_pruned=True)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(tensor.shape) for name, tensor in self.network.state_dict().items()}

    def _settle(self, *, is_pruned: bool) -> None:
        self.is_pruned = is_pruned
        avoid_crashing_kernels(self.network)
        self.network.to(memory_format=torch.channels_last)
        self.to(best_device())
        self.optimizer = self.new_optimizer()


def require_mask(case: Case) -> None:
    if not case.is_marked and case.label != NORMAL:
        raise UnusableFile(case.image, "has no mask", "Add one, or label the image normal if it has no lesion.")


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
    return min(1, progress / WARM_UP) * (_FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2)


def to_array(tensor: Tensor) -> NDArray[Any]:
    """A copy, in row order."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()
