"""The Lightning module that outlines lesions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedscan.artifacts.gallery import Picture
from fedscan.artifacts.weights import Weights
from fedscan.data.case import Case, UnusableFile
from fedscan.data.drawing import overlay, png
from fedscan.data.examine import Sample
from fedscan.data.images import read_case
from fedscan.data.regions import Mask, Pixels, lesion_boxes, resized
from fedscan.metrics.estimates import Values, columns_of
from fedscan.metrics.segmentation import pixel_auc, score_outline
from fedscan.models._backbone import fold_norms
from fedscan.tasks.base import CasePredictions, Rows, Task, in_batches, require_mask
from fedscan.tasks.dataset import Batch, CaseDataset, shrunk, shrunk_batch, shrunk_mask, unpacked
from fedscan.tasks.segmentation.gmm import gmm_threshold
from fedscan.transforms.augmentation import augment, standardise

_PRESENCE_WEIGHT = 0.5


@dataclass(frozen=True, slots=True)
class SegmentationOutput:
    """The answer for one image, at its own size."""

    probability: Pixels
    has_lesion: bool

    def mask(self, *, gmm: bool = False) -> Mask:
        if not self.has_lesion:
            return np.zeros(self.probability.shape, bool)
        # Relative to the peak, so that a faint lesion is still outlined once it is known to be there.
        return self.probability > (gmm_threshold(self.probability) if gmm else self.probability.max() / 2)


class Segmenter(Task):
    @property
    def recipe(self) -> str:
        return f"segmentation {self.study.image_size} {self.study.segmentation.roi_margin}"

    @property
    def lesion_threshold(self) -> float:
        """Whoever drew a box has already said that there is a lesion."""
        return self.study.segmentation.lesion_threshold if self.study.segmentation.roi_margin is None else 0

    def forward(self, images: Tensor, flips: bool = True) -> tuple[Tensor, Tensor]:
        """From images at the working size: each pixel's probability, and each image's of having a lesion."""
        images, flips = standardise(images), flips and self.study.segmentation.average_flips
        logits, presence = self.logits(torch.cat([images, images.flip(3)]) if flips else images)
        probability = logits.sigmoid()
        if flips:
            straight, mirrored = probability.unflatten(0, (2, -1))
            probability = (straight + mirrored.flip(3)) / 2
        if presence is None:
            return probability, probability.amax(dim=(1, 2, 3))
        return probability, presence.unflatten(0, (1 + flips, -1)).mean(dim=0).sigmoid()

    def prepare(self, case: Case, image: Pixels, mask: Mask) -> Sample:
        require_mask(case)
        if self.study.segmentation.roi_margin is not None and not mask.any():
            raise UnusableFile(case.image, "has no lesion to cut a region around", "Such studies use lesions only.")
        image, mask = self._scored_part(image, mask)
        return self.sample_of(image, mask)

    def sample_of(self, image: Pixels, mask: Mask, label: str = "") -> Sample:
        return {"image": shrunk(image, self.study.image_size), "mask": shrunk_mask(mask, self.study.image_size)}

    def loss(self, batch: Batch) -> Tensor:
        from fedscan.tasks.segmentation.losses import LOSSES  # They bring in MONAI, which predicting does not need.

        images, masks, _ = augment(unpacked(batch["image"]), self.study.augmentation, unpacked(batch["mask"]))
        logits, presence = self.logits(images)
        outline_loss = LOSSES[self.study.segmentation.loss]
        if presence is None:
            return outline_loss(logits, masks, each_image=self.study.segmentation.roi_margin is not None)
        # Staying silent is the presence head's job, which leaves the decoder free to outline boldly.
        has_lesion = masks.flatten(1).any(dim=1)
        loss = _PRESENCE_WEIGHT * functional.binary_cross_entropy_with_logits(presence, has_lesion.float())
        if not len(with_lesion := has_lesion.nonzero()[:, 0]):
            return loss
        return loss + outline_loss(logits[with_lesion], masks[with_lesion], each_image=True)

    def score_samples(self, batch: Batch, final: bool) -> Rows:
        images, masks = unpacked(batch["image"]), unpacked(batch["mask"])
        outlines = self._outlines(images, flips=False)
        # Half the peak, so that a lesion smaller than a working pixel is still a lesion.
        truths = (mask > mask.max() / 2 for mask in masks[:, 0].numpy())
        return [score_outline(outline.mask(), truth) for outline, truth in zip(outlines, truths, strict=True)]

    def score(self, shelf: CaseDataset, *, final: bool = False) -> CasePredictions:
        """Final scores are at each image's own size."""
        if not final:
            return super().score(shelf)
        rows = []
        for _, truth, outline in self._outline_cases(shelf.cases):
            row = score_outline(outline.mask(), truth) | {"auc": pixel_auc(outline.probability, truth)}
            if self.study.segmentation.gmm:
                row |= {f"{name}_gmm": value for name, value in score_outline(outline.mask(gmm=True), truth).items()}
            rows.append(row)
        return self.evidence(columns_of(rows), shelf)

    def illustrate(self, shelf: CaseDataset, values: Values) -> list[Picture]:
        cases, chosen = shelf.cases, []
        dice = values.get("dice", np.empty(0))
        if ranked := [index for index in np.argsort(-dice).tolist() if not np.isnan(dice[index])]:
            places = {"Best": ranked[0], "Median": ranked[len(ranked) // 2], "Worst": ranked[-1]}
            chosen += [(f"{place}: Dice {dice[index]:.2f}", cases[index]) for place, index in places.items()]
        alarms = np.flatnonzero(values.get("false_alarms", np.empty(0)) == 1)
        chosen += [("A false alarm on a normal image", cases[index]) for index in alarms[:1]]
        outlined = self._outline_cases([case for _, case in chosen])
        return [
            Picture(caption=caption, file=case.image.name, png=png(overlay(image, outline.mask(), truth), 400))
            for (caption, case), (image, truth, outline) in zip(chosen, outlined, strict=True)
        ]

    def deploy(self, weights: Weights) -> None:
        super().deploy(weights)
        fold_norms(self.network)

    def outline(self, images: Sequence[Pixels]) -> list[SegmentationOutput]:
        """A model of regions takes images already cut."""
        batch = unpacked(shrunk_batch(images, self.study.image_size))
        small = self._outlines(batch, flips=True)
        # A blank image, such as a volume's last slice, is like nothing that the network has seen.
        return [
            SegmentationOutput(resized(outline.probability, image.shape), outline.has_lesion and bool(seen.any()))
            for outline, image, seen in zip(small, images, batch, strict=True)
        ]

    def _outline_cases(self, cases: Sequence[Case]) -> Iterator[tuple[Pixels, Mask, SegmentationOutput]]:
        for batch in in_batches((self._scored_part(*read_case(case)) for case in cases), lambda part: part[0].size):
            images, truths = zip(*batch, strict=True)
            yield from zip(images, truths, self.outline(images), strict=True)

    @torch.no_grad()
    def _outlines(self, images: Tensor, *, flips: bool) -> list[SegmentationOutput]:
        probability, confidence = self.eval()(images, flips)
        return list(
            map(SegmentationOutput, probability[:, 0].cpu().numpy(), (confidence >= self.lesion_threshold).tolist())
        )

    def _scored_part(self, image: Pixels, mask: Mask) -> tuple[Pixels, Mask]:
        if self.study.segmentation.roi_margin is None:
            return image, mask
        region = lesion_boxes(mask)[0].grown(self.study.segmentation.roi_margin, image.shape).slices
        return image[region], mask[region]
