"""UNet3+ (Huang et al., 2020): each decoder level sees all five scales."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedscan.config.model_spec import ModelSpec
from fedscan.models._blocks import LEVELS, VggEncoder, convolution


class UNet3Plus(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.down = VggEncoder(inputs, width)
        widths, fused = self.down.widths, LEVELS * width
        self.branches = nn.ModuleList(
            nn.ModuleList(
                convolution(fused if level < source < LEVELS - 1 else widths[source], width) for source in range(LEVELS)
            )
            for level in range(LEVELS - 1)
        )
        self.fuse = nn.ModuleList(convolution(fused, fused) for _ in range(LEVELS - 1))
        self.head = nn.Conv2d(fused, outputs, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        # Decoded levels take the place of encoded ones, from the deepest up.
        features = self.down(images)
        pooled = [_halvings(features[source], LEVELS - 2 - source) for source in range(LEVELS - 1)]
        for level in reversed(range(LEVELS - 1)):
            parts = []
            for source, branch in enumerate(self.branches[level].children()):
                conv, norm, relu = cast(Any, branch)
                if source <= level:
                    convolved = conv(pooled[source][level - source])
                else:
                    convolved = convolve_upsampled(conv, features[source], 2 ** (source - level))
                parts.append(relu(norm(convolved)))
            features[level] = self.fuse[level](torch.cat(parts, dim=1))
        return self.head(features[0])

    def plainly(self, images: Tensor) -> Tensor:
        """As the paper draws it."""
        features = self.down(images)
        for level in reversed(range(LEVELS - 1)):
            parts = []
            for source, branch in enumerate(self.branches[level].children()):
                scaled = features[source]
                if source < level:
                    scaled = functional.max_pool2d(scaled, 2 ** (level - source))
                elif source > level:
                    scaled = functional.interpolate(scaled, scale_factor=2 ** (source - level), mode="bilinear")
                parts.append(branch(scaled))
            features[level] = self.fuse[level](torch.cat(parts, dim=1))
        return self.head(features[0])


def convolve_upsampled(conv: nn.Conv2d, features: Tensor, factor: int) -> Tensor:
    """`conv(bilinear(features))`, with the channels mixed before the image grows.

    A 3×3 convolution is nine 1×1 convolutions, shifted and added. Each commutes with upsampling, and upsampling
    and shifting along an axis are together one matrix.
    """
    batch, channels, rows, columns = features.shape
    if 3 * rows * (1 + 3 / factor) > 9 * channels * (1 - 1 / factor**2):  # The matrices would cost more than they save.
        return conv(functional.interpolate(features, scale_factor=factor, mode="bilinear"))
    outputs = conv.out_channels
    taps = functional.linear(features.permute(0, 2, 3, 1), conv.weight.permute(3, 2, 0, 1).reshape(-1, channels))
    # Axes: image, row, column, column tap, row tap, channel.
    widened = _spreading(columns, factor, taps) @ taps.reshape(batch * rows, columns * 3, 3 * outputs)
    widened = widened.view(batch, rows, -1, 3, outputs).transpose(2, 3).reshape(batch, rows * 3, -1)
    grown = (_spreading(rows, factor, taps) @ widened).view(batch, rows * factor, columns * factor, outputs)
    assert conv.bias is not None
    return (grown + conv.bias.to(grown.dtype)).permute(0, 3, 1, 2)


def _spreading(size: int, factor: int, like: Tensor) -> Tensor:
    """How much each (position, tap) adds to each upsampled position. Beyond the edge is the convolution's zero."""
    upsampling = functional.interpolate(torch.eye(size, device=like.device)[None], scale_factor=factor, mode="linear")[
        0
    ]
    return functional.pad(upsampling, (1, 1)).unfold(1, 3, 1).transpose(0, 1).reshape(-1, size * 3).to(like.dtype)


def _halvings(features: Tensor, count: int) -> list[Tensor]:
    """Pooling by 2 repeatedly equals pooling by 4 or 8, and reads the large map once."""
    pyramid = [features]
    for _ in range(count):
        pyramid.append(functional.max_pool2d(pyramid[-1], 2))
    return pyramid


def build(spec: ModelSpec, start: bool) -> nn.Module:
    return UNet3Plus(spec.channels, spec.outputs, spec.width or 32)
