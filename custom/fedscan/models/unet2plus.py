"""UNet2+, or UNet++ (Zhou et al., 2018): each node sees all earlier nodes of its level."""

import torch
from torch import Tensor, nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._blocks import LEVELS, VggEncoder, double_convolution, doubling

_NODES = [(level, column) for column in range(1, LEVELS) for level in range(LEVELS - column)]


class UNet2Plus(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.down = VggEncoder(inputs, width)
        widths = self.down.widths
        self.up = nn.ModuleList(doubling(widths[level + 1], widths[level]) for level, _ in _NODES)
        self.merge = nn.ModuleList(
            double_convolution((column + 1) * widths[level], widths[level], normalised=False)
            for level, column in _NODES
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, outputs, 1) for _ in range(LEVELS - 1))

    def forward(self, images: Tensor) -> Tensor:
        rows = [[features] for features in self.down(images)]
        for (level, column), up, merge in zip(_NODES, self.up, self.merge, strict=True):
            rows[level].append(merge(torch.cat([up(rows[level + 1][column - 1]), *rows[level]], dim=1)))
        return torch.stack([head(node) for head, node in zip(self.heads, rows[0][1:], strict=True)]).mean(dim=0)


def build(spec: ModelSpec, start: bool) -> nn.Module:
    return UNet2Plus(spec.channels, spec.outputs, spec.width or 32)
