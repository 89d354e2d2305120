"""YOLOv6's task-aligned assignment and its losses. Corners run from 0 to 1, and an empty box is padding."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

_CANDIDATES, _OVERLAP_POWER = 13, 6
_BOX_WEIGHT = 2.5
_TINY = 1e-9


def detection_loss(
    logits: Tensor, corners: Tensor, points: Tensor, truth: Tensor, classes: Tensor, *, box_loss: str, cell: float
) -> Tensor:
    """`cell` is the finest stride's size."""
    probabilities = logits.sigmoid()
    chosen, quality = assign(probabilities.detach(), corners.detach(), points, truth, classes, cell)
    targets = functional.one_hot(classes.gather(1, chosen), logits.shape[2]) * quality[..., None]
    weights = torch.where(targets > 0, targets, 0.75 * probabilities.square())
    varifocal = (weights * functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")).sum()
    weights, points_used = quality.topk(min(len(points), _CANDIDATES * truth.shape[1]), dim=1)  # The rest are 0.
    wanted = truth.gather(1, chosen.gather(1, points_used)[..., None].expand(-1, -1, 4))
    found = corners.gather(1, points_used[..., None].expand(-1, -1, 4))
    wanted, found = (torch.where(weights[..., None] > 0, boxes, 0).flatten(0, 1) for boxes in (wanted, found))
    misfit = 1 - {"giou": giou, "siou": siou}[box_loss](found, wanted)
    return (varifocal + _BOX_WEIGHT * (weights.flatten() * misfit).sum()) / quality.sum().clamp(min=1)


def assign(
    probabilities: Tensor, corners: Tensor, points: Tensor, truth: Tensor, classes: Tensor, cell: float
) -> tuple[Tensor, Tensor]:
    """For each point, which true box it answers for, and its target score. Background has a score of 0."""
    overlaps = iou(corners[:, None], truth[:, :, None])  # Image, true box, point.
    own_class = probabilities.transpose(1, 2).gather(1, classes[..., None].expand_as(overlaps))
    centres, sides = (truth[..., :2] + truth[..., 2:]) / 2, truth[..., 2:] - truth[..., :2]
    reach = torch.where(sides < cell, cell, sides / 2) * (sides > 0)  # A tiny box could hold no point at all.
    is_inside = ((points - centres[:, :, None]).abs() < reach[:, :, None]).all(dim=3)
    # The floor lets a lesion that no box touches yet be learnt.
    alignment = own_class.clamp(min=1e-6) * overlaps.clamp(min=0.01) ** _OVERLAP_POWER * is_inside
    best = alignment.topk(min(_CANDIDATES, len(points)), dim=2).indices
    is_claimed = torch.zeros_like(is_inside).scatter_(2, best, True) & is_inside
    chosen = torch.where(is_claimed, overlaps, -1).argmax(dim=1)
    is_claimed &= functional.one_hot(chosen, truth.shape[1]).transpose(1, 2).bool()
    alignment = alignment * is_claimed
    best_overlap = (overlaps.clamp(min=0.01) * is_claimed).amax(dim=2, keepdim=True)
    return chosen, (alignment * best_overlap / alignment.amax(dim=2, keepdim=True).clamp(min=1e-30)).sum(dim=1)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Unlike torchvision's, it broadcasts over a batch and takes empty boxes."""
    shared = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).clamp(min=0).prod(-1)
    union = _sides(first).clamp(min=0).prod(-1) + _sides(second).prod(-1) - shared + _TINY
    return shared / union


def giou(found: Tensor, truth: Tensor) -> Tensor:
    return 1 - generalized_box_iou_loss(found, truth, eps=_TINY)


def siou(found: Tensor, truth: Tensor) -> Tensor:
    offset = (truth[:, :2] + truth[:, 2:] - found[:, :2] - found[:, 2:]) / 2
    angle = 2 * offset.prod(-1, keepdim=True).abs() / (offset.square().sum(-1, keepdim=True) + _TINY)
    distance = (1 - ((angle - 2) * (offset / (_enclosing_sides(found, truth) + _TINY)).square()).exp()).sum(-1)
    ours, theirs = _sides(found), _sides(truth)
    shape = (1 - (-(ours - theirs).abs() / (ours.maximum(theirs) + _TINY)).exp()).pow(4).sum(-1)
    return iou(found, truth) - (distance + shape) / 2


def _sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _enclosing_sides(first: Tensor, second: Tensor) -> Tensor:
    return first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])
