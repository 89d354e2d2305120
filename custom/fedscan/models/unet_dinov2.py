"""The light decoder on DINOv2's small vision transformer, which sees the whole image when it picks out a lesion."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedscan.config.model_spec import ModelSpec
from fedscan.models._backbone import timm_encoder
from fedscan.models._light_unet import SKIP_4, SKIP_8, LightUNet, block

_BACKBONE, _CHANNELS, _PATCH = "vit_small_patch14_dinov2.lvd142m", 384, 14
_TAPPED_BLOCKS = (3, 7, 10)


class UNetDinov2(LightUNet):
    backbone_lr_factor = 0.3  # It needs a lower rate than a convolutional backbone, and a study may swap one in.

    def levels(self, images: Tensor) -> list[Tensor]:
        """Patches hold no fine edges, so the finest skip reads the image itself."""
        shrunk = functional.interpolate(images, size=_seen_size(images.shape[2]), mode="bilinear")
        early, *late = (
            functional.layer_norm(maps.permute(0, 2, 3, 1), (_CHANNELS,)).permute(0, 3, 1, 2)
            for maps in self.encoder(shrunk)
        )
        return [images, early, torch.cat(late, dim=1)]


def _seen_size(image_size: int) -> int:
    """One patch for every 16 pixels."""
    return image_size // 16 * _PATCH


def build(spec: ModelSpec, start: bool) -> nn.Module:
    seen = spec.model_copy(update={"size": tuple(map(_seen_size, spec.size))})
    encoder = timm_encoder(_BACKBONE, seen, start, _TAPPED_BLOCKS, drop_path=0.1)
    skip_4 = nn.Sequential(
        block(spec.channels, 16, 5, nn.BatchNorm2d(16), stride=2),
        block(16, SKIP_4, 3, nn.BatchNorm2d(SKIP_4), stride=2),
    )
    skip_8 = nn.Sequential(
        block(_CHANNELS, SKIP_8, 1, nn.GroupNorm(8, SKIP_8)), nn.Upsample(scale_factor=2, mode="bilinear")
    )
    return UNetDinov2(encoder, skip_4, skip_8, deep_channels=2 * _CHANNELS, outputs=spec.outputs)
