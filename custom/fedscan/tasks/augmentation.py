"""Augments a whole batch at once. Images run from 0 to 1 on the way in, and are standardised on the way out."""

import math

import torch
from monai.transforms import RandScaleIntensity, RandShiftIntensity
from torch import Tensor
from torch.nn import functional

_LEFT_UNWARPED = 0.4
# MONAI's channel-wise transforms treat each image by itself when the batch stands in for the channels.
_BRIGHTNESS_AND_CONTRAST = (
    RandScaleIntensity(0.15, prob=1, channel_wise=True),
    RandShiftIntensity(0.15, prob=1, channel_wise=True),
)


def standardise(images: Tensor) -> Tensor:
    """In plain tensor operations, which ONNX can hold."""
    centred = images - images.mean(dim=(2, 3), keepdim=True)
    return centred / centred.square().mean(dim=(2, 3), keepdim=True).sqrt().clamp(min=1e-8)


def augment(images: Tensor, masks: Tensor, recipe: str) -> tuple[Tensor, Tensor]:
    if recipe == "none":
        return standardise(images), masks
    is_paper_1 = recipe == "perspective"
    grid = _warps(images, zoom=0.15 if is_paper_1 else 0.3, perspective=is_paper_1)
    both = torch.cat([images, masks], dim=1)
    warped = functional.grid_sample(both, grid, align_corners=False)
    if recipe == "standard":  # Warping smooths speckle, so a network must also see images as sharp as it will be given.
        warped = torch.where(_chance(images, _LEFT_UNWARPED).bool(), both, warped)
    images, masks = warped.split(1, dim=1)
    if is_paper_1:
        images = images + 0.03 * torch.randn_like(images) * _chance(images, 0.2)
    else:
        images = images.clamp(0, 1) ** _uniform(images, 0.4).exp()  # Scanners differ most in their grey curve.
    images = standardise(images)
    for transform in _BRIGHTNESS_AND_CONTRAST:
        transform.set_random_state(int(torch.randint(2**31, ())))
        images = _plain(transform(images))
    return images, masks


def _warps(images: Tensor, *, zoom: float, perspective: bool) -> Tensor:
    """A random flip, turn, zoom, stretch and shift for each image. Sampling through it also crops and pads."""
    angle, scale, stretch = (
        _uniform(images, math.radians(15)),
        _uniform(images, zoom).exp(),
        _uniform(images, 0.15).exp(),
    )
    across, down = scale * stretch * (1 - 2 * _chance(images, 0.5)), scale / stretch
    rows = (angle.cos() * across, -angle.sin() * down, _uniform(images, 0.2))
    rows += (angle.sin() * across, angle.cos() * down, _uniform(images, 0.2))  # type: ignore[assignment]
    grid = functional.affine_grid(torch.cat(rows, dim=1).view(-1, 2, 3), list(images.shape), align_corners=False)
    if perspective:
        tilt = torch.cat([_uniform(images, 0.1), _uniform(images, 0.1)], dim=3) * _chance(images, 0.5)
        grid = grid / (1 + (grid * tilt).sum(dim=3, keepdim=True))
    return grid


def _uniform(images: Tensor, reach: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).uniform_(-reach, reach)


def _chance(images: Tensor, probability: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).bernoulli_(probability)


def _plain(images: object) -> Tensor:
    """Without MONAI's metadata, which would slow every operation in the network."""
    assert isinstance(images, Tensor)
    return images.as_subclass(Tensor)
