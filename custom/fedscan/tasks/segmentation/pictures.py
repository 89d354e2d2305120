"""The LightningModule that outlines several classes in 2D images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedscan.artifacts.gallery import Picture
from fedscan.data.cache import Sample
from fedscan.data.case import Case
from fedscan.data.drawing import png, shown_channels
from fedscan.data.label_maps import class_table
from fedscan.data.labels import LabelNames
from fedscan.data.masks import read_labels
from fedscan.data.reading import read_picture_for
from fedscan.data.regions import Mask, Pixels, resized_labels
from fedscan.data.volumes.planes import label_overlay
from fedscan.metrics.estimates import Values
from fedscan.tasks.base import Rows
from fedscan.tasks.dataset import Batch, CaseDataset, Entry
from fedscan.tasks.segmentation.losses import structure_loss
from fedscan.tasks.segmentation.segmentation import Segmentation
from fedscan.tasks.segmentation.structures import StructureSegmenter, telling_cases
from fedscan.transforms.pictures import packed_batch, packed_mask, unpacked


class PictureSegmenter(StructureSegmenter):
    """Segmentation of 2D images with several classes, exclusive or overlapping."""

    def forward(self, images: Tensor, flips: bool = True) -> Tensor:
        """Logits, from images at the working size."""
        return self.mean_logits(self.standardise(images), flips=flips)

    def prepare(self, case: Case, names: LabelNames) -> Sample:
        image, codes, table = self._read(case, names)
        shape = self.preprocessing.size.shape
        return {
            "image": self.packed_picture(image),
            "mask": np.concatenate([packed_mask(column[codes], shape) for column in table.T]),
            "codes": resized_labels(codes, shape),
            "table": table,
            "annotated": self.annotated(names),
        }

    def loss(self, batch: Batch) -> Tensor:
        images, masks, _ = self.augment(unpacked(batch["image"]), unpacked(batch["mask"]))
        return structure_loss(self.logits(images)[0], masks, batch["annotated"], self.target)

    def validation_step(self, batch: Batch, batch_idx: int) -> Rows:  # type: ignore[override]
        logits = self(unpacked(batch["image"]), flips=False).cpu()
        truths = zip(*(batch[name].numpy() for name in ("codes", "table", "annotated")), strict=True)
        return [
            self.scores(Segmentation(self.discretise(own).numpy(), self.target), *truth)
            for own, truth in zip(logits, truths, strict=True)
        ]

    def test_step(self, batch: Entry, batch_idx: int) -> Rows:  # type: ignore[override]
        image, codes, table = self._read(batch.item.case, batch.source.names)
        return [self.scores(self.predict_step([image])[0], codes, table, self.annotated(batch.source.names))]

    @torch.no_grad()
    def predict_step(self, batch: Sequence[Pixels], batch_idx: int = 0) -> list[Segmentation]:
        inputs = [self.transforms({"image": image}) for image in batch]
        logits = self.eval()(unpacked(packed_batch(inputs))).cpu()
        answers = (
            data | {"image": own.numpy(), "discretise": self.discretise}
            for data, own in zip(inputs, logits, strict=True)
        )
        return [Segmentation(self.transforms.inverse(answer)["image"], self.target) for answer in answers]

    def illustrate(self, dataset: CaseDataset, values: Values) -> list[Picture]:
        pictures = []
        for caption, (source, item, _) in telling_cases(dataset, values):
            image, codes, table = self._read(item.case, source.names)
            found = self.predict_step([image])[0].painted()
            drawn = label_overlay(shown_channels(image), found, self.true_labels(codes, table))
            pictures.append(Picture(caption=caption, file=item.case.image.name, png=png(drawn, 400)))
        return pictures

    def _read(self, case: Case, names: LabelNames) -> tuple[Pixels, NDArray[Any], Mask]:
        image = read_picture_for(case, self.preprocessing)
        labels = read_labels(case, image.shape[:2])
        return image, labels.codes, class_table(labels.members, self.target, names.rename)
