"""Units that train as several branches with BatchNorm, and fuse into one convolution."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Unit(nn.Module):
    """The sum of its branches, activated. A branch is a convolution and BatchNorm, or BatchNorm alone."""

    def __init__(self, inputs: int, outputs: int, kernels: tuple[int, ...], stride: int, activation: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), _norm(outputs))
            for kernel in kernels
        )
        if len(kernels) > 1 and inputs == outputs and stride == 1:
            self.branches.append(nn.Sequential(_norm(outputs)))
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        first, *rest = (branch(features) for branch in self.branches)
        return self.activation(sum(rest, first))

    @torch.no_grad()
    def fuse(self) -> None:
        """The outputs in evaluation stay the same."""
        branches: list[Any] = list(self.branches)
        if not all(isinstance(branch, nn.Sequential) and type(branch[-1]) is nn.BatchNorm2d for branch in branches):
            return  # Already fused, or normalised by groups, which no convolution can do.
        widest = branches[0][0]
        kernel, bias = torch.zeros_like(widest.weight), widest.weight.new_zeros(widest.out_channels)
        for *convolution, norm in branches:
            own = convolution[0].weight if convolution else torch.eye(len(bias)).to(bias)[..., None, None]
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            kernel += functional.pad(own, [(kernel.shape[-1] - own.shape[-1]) // 2] * 4) * gain[:, None, None, None]
            bias += norm.bias - gain * norm.running_mean
        widest.weight, widest.bias = nn.Parameter(kernel), nn.Parameter(bias)
        self.branches = nn.ModuleList([widest])


def conv_unit(inputs: int, outputs: int, kernel: int, stride: int = 1, *, smooth: bool = False) -> Unit:
    return Unit(inputs, outputs, (kernel,), stride, nn.SiLU() if smooth else nn.ReLU())


def rep_block(inputs: int, outputs: int, stride: int = 1) -> Unit:
    return Unit(inputs, outputs, (3, 1), stride, nn.ReLU())


def rep_stack(inputs: int, outputs: int, blocks: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(rep_block(inputs, outputs, stride), *(rep_block(outputs, outputs) for _ in range(blocks - 1)))


def fuse_units(network: nn.Module) -> None:
    for unit in [layer for layer in network.modules() if isinstance(layer, Unit)]:
        unit.fuse()


def _norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)
