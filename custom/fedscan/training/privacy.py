"""DP-SGD through Opacus. Each image goes through the network alone, so any model and any loss can be clipped."""

import os
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from opacus.optimizers import DPOptimizer
from torch import Tensor

from fedscan.config.sections import Privacy
from fedscan.data.balancing import Indices
from fedscan.errors import RunError
from fedscan.tasks.base import Task
from fedscan.tasks.dataset import Batch
from fedscan.training.privacy_budget import steps_in_epoch


class PrivateGradients(Callback):
    """Takes each batch from the module, and gives the optimiser a sum of clipped gradients and noise in its place."""

    def __init__(self, privacy: Privacy, cases: int, batch_size: int, noise_multiplier: float) -> None:
        if not noise_multiplier:
            raise RunError("it was asked to train outside its privacy account.")
        self._privacy, self._cases, self._noise_multiplier = privacy, cases, noise_multiplier
        self._steps = steps_in_epoch(cases, batch_size)
        self._taken: Batch = {}

    def batches(self, epochs: int) -> list[Indices]:
        """Each case joins each batch by a secret chance, and then gives one image or one patch."""
        chances = (_secret_uniform(self._cases).numpy() for _ in range(self._steps * epochs))
        return [np.flatnonzero(chance < 1 / self._steps) for chance in chances]

    def on_train_batch_start(self, trainer: Trainer, task: LightningModule, batch: Batch, batch_idx: int) -> None:
        self._taken = dict(batch)
        batch.clear()

    def on_before_optimizer_step(self, trainer: Trainer, task: LightningModule, optimizer: Any) -> None:
        assert isinstance(task, Task)
        with torch.enable_grad():  # An optimiser's step runs without.
            self.find_gradients(task, self._taken, optimizer)

    def find_gradients(self, task: Task, batch: Batch, optimizer: torch.optim.Optimizer) -> None:
        private = _SecretNoise(
            optimizer,
            noise_multiplier=self._noise_multiplier,
            max_grad_norm=self._privacy.clip,
            expected_batch_size=self._cases / self._steps,
        )
        count = len(next(iter(batch.values()), ()))
        for index in range(count + 1):  # The last pass has no image. It adds the noise, even to an empty batch.
            private.zero_grad(set_to_none=True)
            if index < count:
                task.loss({name: values[index : index + 1] for name, values in batch.items()}).backward()
            for parameter in private.params:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad_sample = gradient[None]
            private.signal_skip_step(index < count)
            private.pre_step()


class _SecretNoise(DPOptimizer):
    """PyTorch's generator has a 32-bit seed, which can be searched. This noise comes from the operating system."""

    def add_noise(self) -> None:
        for parameter in self.params:
            noise = torch.special.ndtri(_secret_uniform(parameter.numel()).to(parameter.device)).view(parameter.shape)
            noised = parameter.summed_grad + noise * (self.noise_multiplier * self.max_grad_norm)
            parameter.grad = torch.empty_like(parameter).copy_(noised)


def _secret_uniform(count: int) -> Tensor:
    """Strictly between 0 and 1."""
    return torch.from_numpy(((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)) + 0.5) / 2**52)
