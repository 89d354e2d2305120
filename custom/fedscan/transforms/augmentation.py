"""Augments 2D images. They run from 0 to 1 on the way in, and are standardised on the way out."""

import math
from typing import NamedTuple

import torch
from monai.transforms import RandScaleIntensity, RandShiftIntensity, Transform
from torch import Tensor
from torch.nn import functional

from fedscan.config.preprocessing import Preprocessing, Window
from fedscan.transforms.pictures import standardise

_LEFT_UNWARPED = 0.4
_LEAST_IN_VIEW = 0.25  # Of a box's area.


class Augmented(NamedTuple):
    """A batch after augmentation."""

    images: Tensor
    masks: Tensor
    warps: Tensor  # For each image, the (2, 3) map from its new coordinates to its old ones, both from -1 to 1.

    def boxes(self, corners: Tensor) -> Tensor:
        """Moves (N, boxes, 4) corners, from 0 to 1. A box that leaves the image becomes empty."""
        inverse = torch.linalg.inv_ex(self.warps[:, :, :2])[0].transpose(1, 2)
        centres = (corners[..., :2] + corners[..., 2:] - 1 - self.warps[:, None, :, 2]) @ inverse
        # Lesions are rounded, so the ellipse inside a box turns. Turning its corners would inflate it.
        reaches = ((corners[..., 2:] - corners[..., :2]).square() @ inverse.square()).sqrt()
        moved = (torch.cat([centres - reaches, centres + reaches], dim=2).clamp(-1, 1) + 1) / 2
        in_view = (moved[..., 2:] - moved[..., :2]).prod(dim=2, keepdim=True)
        return moved * (in_view > _LEAST_IN_VIEW * reaches.prod(dim=2, keepdim=True))


class AugmentBatch(Transform):
    """Augments a batch of 2D images with their masks in one pass, several times as fast as `RandAffined` on each.

    Its chance is torch's, so that a round's seed decides it.
    """

    def __init__(self, preprocessing: Preprocessing, preset: str, *, mirror: bool = True) -> None:
        self.preprocessing, self.preset, self.mirror = preprocessing, preset, mirror
        self.is_calibrated = any(isinstance(kind, Window) for kind in preprocessing.intensity)
        # Channel-wise transforms treat each image by itself when the batch stands in for the channels.
        self.intensity = [kind(0.15, prob=1, channel_wise=True) for kind in (RandScaleIntensity, RandShiftIntensity)]

    def __call__(self, data: Tensor, masks: Tensor | None = None) -> Augmented:
        images, preset = data, self.preset
        masks = images[:, :0] if masks is None else masks
        unwarped = torch.eye(2, 3, device=images.device).expand(len(images), 2, 3)
        if preset == "none":
            return Augmented(standardise(images, self.preprocessing), masks, unwarped)
        has_perspective = preset == "perspective"
        zoom = 0.15 if has_perspective else 0.3
        warps = _quarter_turns(images) if preset == "any-way-up" else _warps(images, zoom=zoom, mirror=self.mirror)
        if preset == "standard":  # Warping smooths speckle, so a network must also see images as sharp as they come.
            warps = torch.where(_chance(images, _LEFT_UNWARPED)[:, 0].bool(), unwarped, warps)
        grid = functional.affine_grid(warps, list(images.shape), align_corners=False)
        if has_perspective:
            tilt = torch.cat([_uniform(images, 0.1), _uniform(images, 0.1)], dim=3) * _chance(images, 0.5)
            grid = grid / (1 + (grid * tilt).sum(dim=3, keepdim=True))
        warped = functional.grid_sample(torch.cat([images, masks], dim=1), grid, align_corners=False)
        images, masks = warped.split([images.shape[1], masks.shape[1]], dim=1)
        if has_perspective:
            images = images + 0.03 * torch.randn_like(images) * _chance(images, 0.2)
        elif not self.is_calibrated:
            images = images.clamp(0, 1) ** _uniform(images, 0.4).exp()  # Scanners differ most in their grey curve.
        if self.preprocessing.colour:  # Stains differ from one laboratory to the next.
            images = images * images.new_empty(len(images), 3, 1, 1).uniform_(0.9, 1.1)
        images = standardise(images, self.preprocessing)
        for transform in self.intensity:
            transform.set_random_state(int(torch.randint(2**31, ())))
            images = _plain(transform(images))
        return Augmented(images, masks, warps)


def _warps(images: Tensor, *, zoom: float, mirror: bool) -> Tensor:
    """A random flip, turn, zoom, stretch and shift for each image. Sampling through it also crops and pads."""
    angle, scale, stretch = (
        _uniform(images, math.radians(15)),
        _uniform(images, zoom).exp(),
        _uniform(images, 0.15).exp(),
    )
    across, down = scale * stretch * (1 - 2 * mirror * _chance(images, 0.5)), scale / stretch
    return _matrices(angle, across, down, _uniform(images, 0.2), _uniform(images, 0.2))


def _quarter_turns(images: Tensor) -> Tensor:
    angle, flip = _uniform(images, 2).floor() * (math.pi / 2), 1 - 2 * _chance(images, 0.5)
    return _matrices(angle, flip, flip.abs(), 0 * flip, 0 * flip)


def _matrices(angle: Tensor, across: Tensor, down: Tensor, x: Tensor, y: Tensor) -> Tensor:
    entries = angle.cos() * across, -angle.sin() * down, x, angle.sin() * across, angle.cos() * down, y
    return torch.cat(entries, dim=1).view(-1, 2, 3)


def _uniform(images: Tensor, reach: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).uniform_(-reach, reach)


def _chance(images: Tensor, probability: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).bernoulli_(probability)


def _plain(images: object) -> Tensor:
    """Without MONAI's metadata, which would slow every operation in the network."""
    assert isinstance(images, Tensor)
    return images.as_subclass(Tensor)
