"""DP-SGD through Opacus. Each image goes through the network alone, so any model and any loss can be clipped."""

import os
import secrets
from typing import TYPE_CHECKING

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from torch import Tensor

from fedscan.data.balancing import Indices
from fedscan.errors import RunError
from fedscan.tasks.dataset import Batch
from fedscan.training.privacy_budget import steps_in_epoch

if TYPE_CHECKING:
    from fedscan.tasks.base import Task


def train_privately(task: "Task", cases: int, epochs: int, noise_multiplier: float) -> list[Indices]:
    """Makes the task's next steps private, and gives their batches: each case joins each by a secret chance."""
    assert task.study.privacy
    if not noise_multiplier:
        raise RunError("it was asked to train outside its privacy account.")
    steps = steps_in_epoch(cases, task.study.batch_size)
    optimizer = _SecretNoise(
        task.optimizer,
        noise_multiplier=noise_multiplier,
        max_grad_norm=task.study.privacy.clip,
        expected_batch_size=cases / steps,
    )

    def find_gradients(batch: Batch) -> Tensor:
        count = len(next(iter(batch.values()), ()))
        for index in range(count + 1):  # The last pass has no image. It adds the noise, even to an empty batch.
            optimizer.zero_grad(set_to_none=True)
            if index < count:
                task.backward_pass({name: values[index : index + 1] for name, values in batch.items()})
            for parameter in optimizer.params:
                parameter.grad_sample = (torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)[
                    None
                ]
            optimizer.signal_skip_step(index < count)
            optimizer.pre_step()
        return torch.zeros(())  # The true loss is not private.

    torch.manual_seed(secrets.randbits(63))
    task.find_gradients = find_gradients
    return [np.flatnonzero(_secret_uniform(cases).numpy() < 1 / steps) for _ in range(steps * epochs)]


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
