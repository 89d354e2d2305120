"""segmentation-models-pytorch's U-Net on an ImageNet ResNet-18, with the same weights and a quicker decoder."""

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedscan.config.model_spec import ModelSpec
from fedscan.models._backbone import pretrained_arguments

_BACKBONE = "resnet18.a1_in1k"
# Which of a 3-wide kernel's taps fall on each of the 4 taps that do the same work before the doubling.
_FOLD = torch.tensor([[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])


class UNetResNet18(nn.Module):
    def __init__(self, unet: smp.Unet) -> None:
        super().__init__()
        self.encoder, self.decoder, self.segmentation_head = unet.encoder, unet.decoder, unet.segmentation_head

    def forward(self, images: Tensor) -> Tensor:
        _, *skips, features = self.encoder(images)
        # The first block's weights outweigh its few pixels, so folding them would cost more than it saves.
        first, *rest = self.decoder.blocks
        features = first(features, *skips[-1].shape[2:], skips.pop())
        for block in rest:
            conv, norm, relu = block.conv1
            doubled = features.shape[1]
            features = _convolve_doubled(features, conv.weight[:, :doubled])
            if skips:
                features = features + functional.conv2d(skips.pop(), conv.weight[:, doubled:], padding=1)
            features = block.conv2(relu(norm(features)))
        return self.segmentation_head(features)

    def plainly(self, images: Tensor) -> Tensor:
        return self.segmentation_head(self.decoder(self.encoder(images)))


def _convolve_doubled(features: Tensor, weight: Tensor) -> Tensor:
    """A 3×3 convolution after nearest-neighbour doubling, at four products a pixel instead of nine."""
    with torch.autocast(features.device.type, enabled=False):
        folded = weight.permute(1, 0, 2, 3).flatten(2) @ torch.kron(_FOLD, _FOLD).T.to(weight)
    return functional.conv_transpose2d(features, folded.unflatten(2, (4, 4)), stride=2, padding=1)


def build(spec: ModelSpec, start: bool) -> nn.Module:
    with pretrained_arguments(_BACKBONE, spec, start) as arguments:
        weights = arguments.pop("pretrained") or None
        return UNetResNet18(
            smp.Unet(
                f"tu-{_BACKBONE}", encoder_weights=weights, in_channels=spec.channels, classes=spec.outputs, **arguments
            )
        )
