"""A light decoder for a strong backbone, with a head for whether there is a lesion."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SKIP_4, SKIP_8 = 32, 48  # The channels that each skip must give.


class LightUNet(nn.Module):
    """BatchNorm belongs only on the fine skips, where scanners differ and FedBN helps.

    Deeper down, its statistics would follow each hospital's share of normal images.
    """

    def __init__(
        self, encoder: nn.Module, skip_4: nn.Module, skip_8: nn.Module, deep_channels: int, outputs: int
    ) -> None:
        super().__init__()
        self.encoder, self.skip_4, self.skip_8 = encoder, skip_4, skip_8
        self.merge_16 = block(deep_channels, 128, 1, nn.GroupNorm(8, 128))
        self.merge_8 = block(128 + SKIP_8, 64, 3, nn.GroupNorm(8, 64))
        self.merge_4 = block(64 + SKIP_4, 32, 3, nn.GroupNorm(8, 32))
        self.outline = nn.Conv2d(32, outputs, 1)
        self.presence = nn.Sequential(nn.LayerNorm(deep_channels + 128), nn.Linear(deep_channels + 128, 1))
        assert self.outline.bias is not None
        nn.init.constant_(self.outline.bias, -2)  # Lesions cover about a tenth of an image.

    def levels(self, images: Tensor) -> list[Tensor]:
        """What the two skips are given, and the features at a stride of 16."""
        return list(self.encoder(images))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        for_4, for_8, at_16 = self.levels(images)
        deep = self.merge_16(at_16)
        fine = self.merge_4(_joined(self.merge_8(_joined(deep, self.skip_8(for_8))), self.skip_4(for_4)))
        logits = functional.interpolate(self.outline(fine).float(), size=images.shape[2:], mode="bilinear")
        return logits, self.presence(torch.cat([at_16.mean((2, 3)), deep.amax((2, 3))], dim=1))[:, 0]


def block(inputs: int, outputs: int, kernel: int, norm: nn.Module, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False), norm, nn.ReLU(inplace=True)
    )


def _joined(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([functional.interpolate(coarse, size=fine.shape[2:], mode="bilinear"), fine], dim=1)
