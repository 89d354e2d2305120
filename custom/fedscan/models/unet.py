"""UNet (Ronneberger et al., 2015) as the UNet3+ paper sizes it."""

import torch
from torch import Tensor, nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._blocks import VggEncoder, double_convolution, doubling


class UNet(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.down = VggEncoder(inputs, width)
        widths = self.down.widths[-2::-1]
        self.up = nn.ModuleList(doubling(2 * channels, channels) for channels in widths)
        self.merge = nn.ModuleList(double_convolution(2 * channels, channels, normalised=False) for channels in widths)
        self.head = nn.Conv2d(width, outputs, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        *skips, features = self.down(images)
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([up(features), skips.pop()], dim=1))
        return self.head(features)


def build(spec: ModelSpec, start: bool) -> nn.Module:
    return UNet(spec.channels, spec.outputs, spec.width or 32)
