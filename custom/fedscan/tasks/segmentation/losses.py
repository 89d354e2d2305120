"""Losses on logits and soft masks, both (N, class, ...)."""

import torch
from monai.losses import DiceCELoss, DiceLoss, FocalLoss
from monai.metrics.regression import compute_ssim_and_cs
from torch import Tensor
from torch.nn import functional

from fedscan.config.target import Target

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003.
_WINDOW = 11
_SURE = 30.0  # As a logit.


def structure_loss(logits: Tensor, masks: Tensor, annotated: Tensor, target: Target, *, slices: bool = False) -> Tensor:
    """Dice and cross-entropy. The last mask is what is not scored. `annotated` is by case and class.

    In a batch of `slices` a large structure outweighs a faint small one, so each slice that has one also counts alone.
    """
    masks, is_unscored = masks[:, :-1], masks[:, -1:] > 0.5
    annotated = annotated.reshape(*annotated.shape, *[1] * (logits.ndim - 2))
    if not annotated.all():
        masks, logits = masks * annotated, _without_unannotated(logits, annotated, target)
    if not target.has_background_logit:
        logits = without_unscored(logits, is_unscored)
        loss = dice_ce(logits, masks, each_image=False)
        return loss + _dice_where_present(logits.sigmoid(), masks) if slices else loss
    if is_unscored.any():
        logits = torch.cat(
            [torch.where(is_unscored, _SURE, logits[:, :1]), without_unscored(logits[:, 1:], is_unscored)], 1
        )
    truth = torch.cat([(1 - masks.sum(dim=1, keepdim=True)).clamp(min=0), masks], dim=1)
    loss = DiceCELoss(include_background=False, softmax=True, batch=True, smooth_nr=1, smooth_dr=1)(
        logits.contiguous(), truth
    )
    return loss + _dice_where_present(logits.softmax(dim=1)[:, 1:], masks) if slices else loss


def _dice_where_present(probabilities: Tensor, masks: Tensor) -> Tensor:
    losses = DiceLoss(reduction="none", smooth_nr=1, smooth_dr=1)(probabilities, masks).flatten(1)
    is_present = masks.flatten(2).any(dim=2)
    return (losses * is_present).sum() / is_present.sum().clamp(min=1)


def without_unscored(logits: Tensor, is_unscored: Tensor) -> Tensor:
    """Those places become surely background, as the mask has them, and so cost nothing and teach nothing."""
    return torch.where(is_unscored, -_SURE, logits)


def _without_unannotated(logits: Tensor, annotated: Tensor, target: Target) -> Tensor:
    """Under a softmax, the marginal loss of Shi et al. (2021): an unannotated class is as right as the background."""
    if not target.has_background_logit:
        return without_unscored(logits, ~annotated)
    background, classes = logits[:, :1], logits[:, 1:]
    merged = torch.cat([background, classes.masked_fill(annotated, -torch.inf)], dim=1).logsumexp(dim=1, keepdim=True)
    return torch.cat([merged, torch.where(annotated, classes, merged.detach() - _SURE)], dim=1)


def dice_ce(logits: Tensor, masks: Tensor, *, each_image: bool) -> Tensor:
    dice = DiceLoss(sigmoid=True, batch=not each_image, smooth_nr=1, smooth_dr=1)
    return dice(logits, masks) + functional.binary_cross_entropy_with_logits(logits, masks)


def focal_ssim_iou(logits: Tensor, masks: Tensor, *, each_image: bool) -> Tensor:
    """UNet3+'s sum of a pixel, a patch and a whole-map term (Huang et al., 2020)."""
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
