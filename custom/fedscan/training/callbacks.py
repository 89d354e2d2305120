"""Lightning callbacks of a site's training. Differential privacy has its own file."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from fedscan.config.sections import Pruning
from fedscan.errors import RunError
from fedscan.tasks.base import Task


class ProximalTerm(Callback):
    """FedProx's penalty, mu/2·|w − w0|², where w0 is what the fit began with. Its gradient is added directly."""

    def __init__(self, mu: float) -> None:
        self.mu = mu
        self.anchor: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.anchor = [parameter.detach().clone() for parameter in task.parameters()]

    def on_before_optimizer_step(self, trainer: Trainer, task: LightningModule, optimizer: Any) -> None:
        for parameter, anchor in zip(task.parameters(), self.anchor, strict=True):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self.mu)


class PruneOnce(Callback):
    """Prunes a network that is still whole, before its optimiser is made."""

    def __init__(self, options: Pruning) -> None:
        self.options = options

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        assert isinstance(task, Task)
        if not task.is_pruned:
            task.prune(self.options)
            task.train()


class SeedFit(Callback):
    """Seeds torch once the network is ready, so that a round's chance does not depend on what came before it."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_fit_start(self, trainer: Trainer, task: LightningModule) -> None:
        torch.manual_seed(self.seed)


class StopWhenAsked(Callback):
    """Ends a fit when its job is aborted."""

    def __init__(self, is_stopped: Callable[[], bool]) -> None:
        self.is_stopped = is_stopped

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        if self.is_stopped():
            raise RunError("it was asked to stop.")
