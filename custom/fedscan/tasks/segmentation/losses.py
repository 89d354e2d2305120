"""Losses on lesion logits and soft masks, both (N, 1, H, W)."""

import torch
from monai.losses import DiceLoss, FocalLoss
from monai.metrics.regression import compute_ssim_and_cs
from torch import Tensor
from torch.nn import functional

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003.
_WINDOW = 11


def dice_ce(logits: Tensor, masks: Tensor, *, each_image: bool) -> Tensor:
    dice = DiceLoss(sigmoid=True, batch=not each_image, smooth_nr=1, smooth_dr=1)
    return dice(logits, masks) + functional.binary_cross_entropy_with_logits(logits, masks)


def focal_ssim_iou(logits: Tensor, masks: Tensor, *, each_image: bool) -> Tensor:
    """Paper 1's sum of a pixel, a patch and a whole-map term."""
    iou = DiceLoss(sigmoid=True, jaccard=True, batch=not each_image, smooth_nr=1, smooth_dr=1)
    return FocalLoss(gamma=2)(logits, masks) + 1 - ms_ssim(logits.sigmoid(), masks).mean() + iou(logits, masks)


def ms_ssim(first: Tensor, second: Tensor) -> Tensor:
    """For each image, over as many of the five scales as it has room for. The libraries' own need 176 pixels."""
    weights = first.new_tensor(
        [w for scale, w in enumerate(_SCALE_WEIGHTS) if min(first.shape[2:]) >> scale >= _WINDOW]
    )
    terms = []
    for scale in range(len(weights)):
        ssim, contrast = compute_ssim_and_cs(first, second, 2, kernel_size=(_WINDOW,) * 2, kernel_sigma=(1.5,) * 2)
        terms.append((ssim if scale == len(weights) - 1 else contrast).mean(dim=(1, 2, 3)))
        first, second = functional.avg_pool2d(first, 2), functional.avg_pool2d(second, 2)
    # A fractional power has no finite slope at zero.
    return (torch.stack(terms, dim=1).clamp(min=1e-4) ** (weights / weights.sum())).prod(dim=1)


LOSSES = {"dice-ce": dice_ce, "focal-ssim-iou": focal_ssim_iou}
