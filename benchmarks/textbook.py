"""UNet3+ as its paper draws it, on the same weights as ours."""

import torch
from torch import Tensor
from torch.nn import functional

from fedscan.models.unet3plus import UNet3Plus


def textbook_unet3plus(network: UNet3Plus, images: Tensor) -> Tensor:
    features = network.down(images)
    for level in (3, 2, 1, 0):
        parts = []
        for source, branch in enumerate(network.branches[level]):
            scaled = features[source]
            if source < level:
                scaled = functional.max_pool2d(scaled, 2 ** (level - source))
            elif source > level:
                scaled = functional.interpolate(scaled, scale_factor=2 ** (source - level), mode="bilinear")
            parts.append(branch(scaled))
        features[level] = network.fuse[level](torch.cat(parts, dim=1))
    return network.head(features[0])
