"""The LightningModule that outlines one kind of lesion in 2D images, or says that there is none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedscan.artifacts.gallery import Picture
from fedscan.data.cache import Sample
from fedscan.data.case import Case
from fedscan.data.drawing import overlay, png
from fedscan.data.label_maps import class_table
from fedscan.data.labels import LabelNames
from fedscan.data.masks import read_labels
from fedscan.data.reading import in_batches, read_picture_for
from fedscan.data.regions import Mask, Pixels, lesion_boxes
from fedscan.metrics.estimates import Values
from fedscan.metrics.segmentation import pixel_auc, score_outline
from fedscan.tasks.base import Rows
from fedscan.tasks.dataset import Batch, CaseDataset
from fedscan.tasks.segmentation.gmm import gmm_threshold
from fedscan.tasks.segmentation.losses import LOSSES, without_unscored
from fedscan.tasks.segmentation.structures import Segmenter, telling_cases
from fedscan.transforms.pictures import packed_batch, packed_mask, unpacked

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


class _Marked(NamedTuple):
    image: Pixels
    masks: list[Mask]  # The lesion, and then what is not scored, if the dataset has such a value.


class LesionSegmenter(Segmenter):
    """Segmentation of 2D images with one class."""

    @property
    def lesion_threshold(self) -> float:
        """Whoever drew a box has already said that there is a lesion."""
        return self.inference.lesion_threshold if self.inference.roi_margin is None else 0

    def forward(self, images: Tensor, flips: bool = True) -> tuple[Tensor, Tensor]:
        """From images at the working size: each pixel's probability, and each image's of having a lesion."""
        images, flips = self.standardise(images), flips and self.inference.average_flips
        logits, presence = self.logits(torch.cat([images, images.flip(3)]) if flips else images)
        probability = logits.sigmoid()
        if flips:
            straight, mirrored = probability.unflatten(0, (2, -1))
            probability = (straight + mirrored.flip(3)) / 2
        if presence is None:
            return probability, probability.amax(dim=(1, 2, 3))
        return probability, presence.unflatten(0, (1 + flips, -1)).mean(dim=0).sigmoid()

    def prepare(self, case: Case, names: LabelNames) -> Sample:
        return self._sample_of(self._read(case, names))

    def synthetic_sample(self, image: Pixels, mask: Mask, label: str) -> Sample:
        return self._sample_of(_Marked(image, [mask]))

    def loss(self, batch: Batch) -> Tensor:
        images, masks, _ = self.augment(unpacked(batch["image"]), unpacked(batch["mask"]))
        logits, presence = self.logits(images)
        if masks.shape[1] > 1:
            logits, masks = without_unscored(logits, masks[:, 1:] > 0.5), masks[:, :1]
        outline_loss = LOSSES[self.study.segmentation.loss]
        if presence is None:
            return outline_loss(logits, masks, each_image=self.inference.roi_margin is not None)
        # Staying silent is the presence head's job, which leaves the decoder free to outline boldly.
        has_lesion = masks.flatten(1).any(dim=1)
        loss = _PRESENCE_WEIGHT * functional.binary_cross_entropy_with_logits(presence, has_lesion.float())
        if not len(with_lesion := has_lesion.nonzero()[:, 0]):
            return loss
        return loss + outline_loss(logits[with_lesion], masks[with_lesion], each_image=True)

    def validation_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        outputs, masks = self._outputs(unpacked(batch["image"]), flips=False), unpacked(batch["mask"]).numpy()
        # Half the peak, so that a lesion smaller than a working pixel is still a lesion.
        truths = masks > masks.max(axis=(2, 3), keepdims=True) / 2
        return [self._scores(output.mask(), truth) for output, truth in zip(outputs, truths, strict=True)]

    def test_batches(self, dataset: CaseDataset) -> Iterable[list[_Marked]]:
        """Final scores are at each image's own size."""
        marked = (self._read(item.case, source.names) for source, item, _ in dataset.entries)
        return in_batches(marked, lambda each: each.image.size)

    def test_step(self, batch: list[_Marked], batch_idx: int) -> Rows:  # type: ignore[override]
        rows = []
        for (_, masks), output in zip(batch, self.predict_step([each.image for each in batch]), strict=True):
            row = self._scores(output.mask(), masks) | {"auc": pixel_auc(output.probability, masks[0])}
            if self.inference.gmm:
                row |= {f"{name}_gmm": value for name, value in score_outline(output.mask(gmm=True), masks[0]).items()}
            rows.append(row)
        return rows

    def predict_step(self, batch: Sequence[Pixels], batch_idx: int = 0) -> list[SegmentationOutput]:
        """A model of regions takes images already cut."""
        inputs = [self.transforms({"image": image}) for image in batch]
        images = unpacked(packed_batch(inputs))
        return [
            SegmentationOutput(
                self.transforms.inverse(data | {"image": small.probability[None]})["image"][0],
                # A blank image, such as a volume's last slice, is like nothing that the network has seen.
                small.has_lesion and bool(image.any()),
            )
            for data, image, small in zip(inputs, images, self._outputs(images, flips=True), strict=True)
        ]

    def illustrate(self, dataset: CaseDataset, values: Values) -> list[Picture]:
        pictures = []
        for caption, (source, item, _) in telling_cases(dataset, values):
            image, masks = self._read(item.case, source.names)
            drawn = overlay(image, self.predict_step([image])[0].mask(), masks[0])
            pictures.append(Picture(caption=caption, file=item.case.image.name, png=png(drawn, 400)))
        return pictures

    @torch.no_grad()
    def _outputs(self, images: Tensor, *, flips: bool) -> list[SegmentationOutput]:
        probability, confidence = self.eval()(images, flips)
        is_sure = (confidence >= self.lesion_threshold).tolist()
        return list(map(SegmentationOutput, probability[:, 0].cpu().numpy(), is_sure, strict=True))

    def _scores(self, marked: Mask, masks: Any) -> dict[str, float]:
        row = score_outline(marked & ~masks[1] if len(masks) > 1 else marked, masks[0])
        return row | ({f"dice:{self.target.classes[0]}": row["dice"]} if "dice" in row else {})

    def _sample_of(self, marked: _Marked) -> Sample:
        masks = [packed_mask(mask, self.preprocessing.size.shape) for mask in marked.masks]
        return {"image": self.packed_picture(marked.image), "mask": np.concatenate(masks)}

    def _read(self, case: Case, names: LabelNames) -> _Marked:
        image = read_picture_for(case, self.preprocessing)
        labels = read_labels(case, image.shape[:2])
        lesion, unscored = class_table(labels.members, self.target, names.rename).T
        masks = [labels.marked if lesion[1:].all() else lesion[labels.codes]]
        if case.label_map and case.label_map.ignore is not None:
            masks.append(unscored[labels.codes])
        if self.inference.roi_margin is None or not masks[0].any():
            return _Marked(image, masks)
        region = lesion_boxes(masks[0])[0].grown(self.inference.roi_margin, image.shape).slices
        return _Marked(image[region], [mask[region] for mask in masks])
