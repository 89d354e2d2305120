"""The light decoder on three stages of an ImageNet-22k ConvNeXt-T."""

from torch import nn

from fedscan.config.model_spec import ModelSpec
from fedscan.models._backbone import timm_encoder
from fedscan.models._light_unet import SKIP_4, SKIP_8, LightUNet, block

_BACKBONE = "convnext_tiny.fb_in22k"


def build(spec: ModelSpec, start: bool) -> nn.Module:
    # The fourth stage would double the bytes sent, and outlines no better.
    encoder = timm_encoder(_BACKBONE, spec, start, range(3), drop_path=0.2)
    skips = block(96, SKIP_4, 1, nn.BatchNorm2d(SKIP_4)), block(192, SKIP_8, 1, nn.BatchNorm2d(SKIP_8))
    return LightUNet(encoder, *skips, deep_channels=384, outputs=spec.outputs)
