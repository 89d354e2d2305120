"""A light decoder on three stages of an ImageNet-22k ConvNeXt-T, with a head for whether there is a lesion."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedscan.config.study import Study
from fedscan.models._backbone import timm_encoder

_BACKBONE = "convnext_tiny.fb_in22k"


class UNetConvNeXt(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        # BatchNorm sits only on the fine skips, where scanners differ and FedBN helps. Deeper down, its statistics
        # would follow each hospital's share of normal images.
        self.skip_4 = _block(96, 32, 1, nn.BatchNorm2d(32))
        self.skip_8 = _block(192, 48, 1, nn.BatchNorm2d(48))
        self.merge_16 = _block(384, 128, 1, nn.GroupNorm(8, 128))
        self.merge_8 = _block(128 + 48, 64, 3, nn.GroupNorm(8, 64))
        self.merge_4 = _block(64 + 32, 32, 3, nn.GroupNorm(8, 32))
        self.outline = nn.Conv2d(32, 1, 1)
        self.presence = nn.Sequential(nn.LayerNorm(384 + 128), nn.Linear(384 + 128, 1))
        assert self.outline.bias is not None
        nn.init.constant_(self.outline.bias, -2)  # Lesions cover about a tenth of an image.

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        at_4, at_8, at_16 = self.encoder(images)
        deep = self.merge_16(at_16)
        fine = self.merge_4(_joined(self.merge_8(_joined(deep, self.skip_8(at_8))), self.skip_4(at_4)))
        logits = functional.interpolate(self.outline(fine).float(), size=images.shape[2:], mode="bilinear")
        return logits, self.presence(torch.cat([at_16.mean((2, 3)), deep.amax((2, 3))], dim=1))[:, 0]


def _block(inputs: int, outputs: int, kernel: int, norm: nn.Module) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), norm, nn.ReLU(inplace=True)
    )


def _joined(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([functional.interpolate(coarse, size=fine.shape[2:], mode="bilinear"), fine], dim=1)


def build(study: Study, start: bool) -> nn.Module:
    # The fourth stage would double the bytes sent, and outlines no better.
    return UNetConvNeXt(timm_encoder(_BACKBONE, study, start, range(3), drop_path=0.2))
