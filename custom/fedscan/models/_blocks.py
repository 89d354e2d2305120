"""Parts that the UNet3+ paper's three networks share."""

from torch import Tensor, nn
from torch.nn import functional

LEVELS = 5


def convolution(inputs: int, outputs: int, *, normalised: bool = True) -> nn.Sequential:
    norm = [nn.BatchNorm2d(outputs)] if normalised else []
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(layer, *norm, nn.ReLU(inplace=True))


def double_convolution(inputs: int, outputs: int, *, normalised: bool = True) -> nn.Sequential:
    return nn.Sequential(*(convolution(width, outputs, normalised=normalised) for width in (inputs, outputs)))


def doubling(inputs: int, outputs: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)


class VggEncoder(nn.Module):
    """Five levels, each with half the size and twice the channels of the one before."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.widths = [width * 2**level for level in range(LEVELS)]
        self.levels = nn.ModuleList(map(double_convolution, [channels, *self.widths[:-1]], self.widths, strict=True))

    def forward(self, images: Tensor) -> list[Tensor]:
        features: list[Tensor] = []
        for level in self.levels:
            features.append(level(functional.max_pool2d(features[-1], 2) if features else images))
        return features
