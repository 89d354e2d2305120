"""One generator G([z; e]) that the sites share, and for each site an embedding e and a discriminator."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedscan.config.model_spec import ModelSpec
from fedscan.errors import StudyError
from fedscan.models._backbone import last_map, timm_encoder

TASK = "generation"
NOISE, _EMBEDDING = 64, 32
_JUDGE_STAGE = -2  # Its 256 features can be estimated from a few hundred images.


class Generator(nn.Module):
    def __init__(self, widths: list[int], channels: int, classes: int) -> None:
        super().__init__()
        self.classes = nn.Embedding(classes, _EMBEDDING)
        code = NOISE + 2 * _EMBEDDING
        self.seed = nn.Linear(code, 16 * widths[0])
        self.doublings = nn.ModuleList(nn.ConvTranspose2d(*pair, 4, 2, 1) for pair in pairwise([*widths, channels]))
        for weight in (doubling.get_parameter("weight").data for doubling in self.doublings):
            # Each 2×2 of outputs starts alike, so that no chequerboard has to be unlearnt.
            weight.copy_(weight[..., ::2, ::2].repeat_interleave(2, dim=2).repeat_interleave(2, dim=3))
        self.styles = nn.ModuleList(nn.Linear(code, 2 * width) for width in widths)

    def forward(self, noise: Tensor, embedding: Tensor, classes: Tensor) -> Tensor:
        """Each image is normalised by itself, since a batch's statistics would tie the modalities together."""
        code = torch.cat([noise, embedding.expand(len(noise), -1), self.classes(classes)], dim=1)
        features = self.seed(code).unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        for doubling, style in zip(self.doublings, self.styles, strict=True):
            gain, shift = style(code)[..., None, None].chunk(2, dim=1)
            features = doubling(functional.relu(torch.addcmul(shift, functional.group_norm(features, 4), 1 + gain)))
        return features.float().tanh()


class Discriminator(nn.Module):
    def __init__(self, widths: list[int], channels: int, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels, *widths]):
            layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
        self.layers = nn.Sequential(*layers)
        self.verdict = nn.Conv2d(widths[-1], 1, 4)
        self.spread = nn.Parameter(torch.zeros(widths[-1]))
        self.classes = nn.Embedding(classes, widths[-1])
        nn.init.zeros_(self.classes.weight)

    def forward(self, images: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """A logit for being real, and the mean of each last feature map."""
        maps = self.layers(images)
        features = maps.float().mean(dim=(2, 3))
        # How much a batch varies gives away a generator that repeats itself.
        spread = (maps.float().var(dim=0, correction=0) + 1e-6).sqrt().mean(dim=(1, 2)) @ self.spread
        return self.verdict(maps).flatten().float() + (features * self.classes(classes)).sum(dim=1) + spread, features


class SiteParts(nn.Module):
    """Only its own site trains these on real images."""

    def __init__(self, discriminator: Discriminator, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(_EMBEDDING))
        self.class_shares = nn.Buffer(torch.zeros(classes))
        self.discriminator = discriminator


class SharedGenerator(nn.Module):
    def __init__(self, spec: ModelSpec, start: bool) -> None:
        super().__init__()
        width, channels, classes = spec.width or 32, spec.outputs, len(spec.classes) + 1
        widths = [width * 2 ** min(level, 3) for level in range(int(math.log2(spec.image_size)) - 2)]
        self.generator = Generator([4 * math.ceil(size / 4) for size in reversed(widths)], channels, classes)
        narrower = [min(size, 4 * width) for size in widths]
        self.sites = nn.ModuleList(SiteParts(Discriminator(narrower, channels, classes), classes) for _ in spec.sites)
        self.attention = nn.Sequential(nn.LayerNorm(narrower[-1]), nn.Linear(narrower[-1], 1), nn.Tanh())
        # It only measures the samples. It travels with the job, so that sites need no internet.
        self.encoder = timm_encoder(spec.backbone or "", spec, start, [_JUDGE_STAGE]).requires_grad_(False)
        self.encoder.register_forward_hook(last_map)


def build(spec: ModelSpec, start: bool) -> nn.Module:
    if not spec.sites:
        raise StudyError("A shared generator has an embedding for each site. Name them under 'sites' in the study.")
    return SharedGenerator(spec, start)
