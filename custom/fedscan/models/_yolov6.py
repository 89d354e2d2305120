"""YOLOv6 2.0 (Li et al., 2022): an EfficientRep or timm backbone, a Rep-PAN neck, and a decoupled head a level."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedscan.config.model_spec import ModelSpec
from fedscan.errors import StudyError
from fedscan.models._backbone import timm_encoder
from fedscan.models._repvgg import conv_unit, rep_block, rep_stack

_NECK_BLOCKS = 4


class YOLOv6(nn.Module):
    """Gives class logits (N, P, K), and distances to a box's four edges in cells (N, P, 4), at strides 8, 16 and 32."""

    def __init__(self, spec: ModelSpec, start: bool, *, width: int, box_loss: str) -> None:
        """`width` is the stem's."""
        super().__init__()
        self.box_loss = box_loss
        small, medium, large, top = (width * factor for factor in (2, 4, 8, 16))
        encoder: Any = _timm_backbone(spec, start) if spec.backbone else EfficientRep(spec.channels, width)
        at_8, at_16 = encoder.feature_info.channels()[-2:] if spec.backbone else (medium, large)
        self.encoder = encoder
        # A timm backbone's last stage holds half of its weights, so YOLOv6's own stands in for it.
        self.last_stage = nn.Sequential(rep_stack(at_16, top, 3, stride=2), PyramidPooling(top))
        self.reduce_32, self.up_32 = conv_unit(top, medium, 1), nn.ConvTranspose2d(medium, medium, 2, 2)
        self.down_16 = rep_stack(medium + at_16, medium, _NECK_BLOCKS)
        self.reduce_16, self.up_16 = conv_unit(medium, small, 1), nn.ConvTranspose2d(small, small, 2, 2)
        self.out_8 = rep_stack(small + at_8, small, _NECK_BLOCKS)
        self.halve_8, self.out_16 = conv_unit(small, small, 3, 2), rep_stack(medium, medium, _NECK_BLOCKS)
        self.halve_16, self.out_32 = conv_unit(medium, medium, 3, 2), rep_stack(large, large, _NECK_BLOCKS)
        self.heads = nn.ModuleList(Head(channels, len(spec.classes)) for channels in (small, medium, large))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        *_, at_8, at_16 = self.encoder(images)
        coarse = self.reduce_32(self.last_stage(at_16))
        middle = self.reduce_16(self.down_16(torch.cat([self.up_32(coarse), at_16], dim=1)))
        levels = [self.out_8(torch.cat([self.up_16(middle), at_8], dim=1))]
        levels.append(self.out_16(torch.cat([self.halve_8(levels[-1]), middle], dim=1)))
        levels.append(self.out_32(torch.cat([self.halve_16(levels[-1]), coarse], dim=1)))
        logits, distances = zip(*(head(level) for head, level in zip(self.heads, levels, strict=True)), strict=True)
        return torch.cat(logits, dim=1), torch.cat(distances, dim=1)


class EfficientRep(nn.Module):
    """Up to stride 16."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.to_8 = nn.Sequential(
            rep_block(channels, width, 2), rep_stack(width, 2 * width, 3, 2), rep_stack(2 * width, 4 * width, 5, 2)
        )
        self.to_16 = rep_stack(4 * width, 8 * width, 7, 2)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        at_8 = self.to_8(images)
        return at_8, self.to_16(at_8)


class PyramidPooling(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.halve, self.merge = conv_unit(channels, channels // 2, 1), conv_unit(2 * channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        maps = [self.halve(features)]
        for _ in range(3):
            maps.append(functional.max_pool2d(maps[-1], 5, 1, 2))
        return self.merge(torch.cat(maps, dim=1))


class Head(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.stem = conv_unit(channels, channels, 1, smooth=True)
        self.classes, self.box = _branch(channels, classes, bias=-math.log(99)), _branch(channels, 4, bias=1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        shared = self.stem(features)
        return self.classes(shared).flatten(2).transpose(1, 2), self.box(shared).flatten(2).transpose(1, 2)


def _branch(channels: int, outputs: int, bias: float) -> nn.Sequential:
    output = nn.Conv2d(channels, outputs, 1)
    assert output.bias is not None
    nn.init.zeros_(output.weight)
    nn.init.constant_(output.bias, bias)
    return nn.Sequential(conv_unit(channels, channels, 3, smooth=True), output)


def _timm_backbone(spec: ModelSpec, start: bool) -> nn.Module:
    assert spec.backbone
    with torch.device("meta"):
        strides = [stage["reduction"] for stage in timm_encoder(spec.backbone, spec, False, [-1]).feature_info.info]
    if not {8, 16} <= set(strides):
        raise StudyError(f"{spec.backbone} has no feature maps at strides 8 and 16. Choose a convolutional one.")
    return timm_encoder(spec.backbone, spec, start, range(strides.index(16) + 1))
